"""A script that shows a solution's failure with nothing but PyTorch."""

from sweep.devices.pytorch.guard import with_margins
from sweep.devices.pytorch.script import switches
from sweep.model.job import DeviceInfo
from sweep.model.text import indented, one_line
from sweep.runner.memory import M_PERTURB, PERTURBATION
from sweep.solutions.calls import built, called, gradients
from sweep.solutions.messages import Setting
from sweep.solutions.sources import Pair
from sweep.solutions.trials import Tried
from sweep.solutions.variations import GUARDED
from sweep.triage.copied_source import copies_for
from sweep.triage.repro import BUG


def script_of(pair: Pair, setting: Setting, tried: Tried, info: DeviceInfo, seconds: float) -> str:
    """It reads its inputs from the .pt file of its own name."""
    assert tried.failure
    (name, verdict), variation = tried.failure, tried.variation
    allowed, own = tried.truth.allowed[name], tried.own_names.get(name, name)
    call = f"called({{}}, {variation.call!r})" if name.startswith("output") else "gradients({})"
    run = [f"actual = {call.format('solution, given')}[{own!r}]"]
    if variation.call == GUARDED:
        run = ["with with_margins() as hit:", *indented(run), "for side in hit.values():"]
        run.append(f'    sys.exit(f"{BUG} it wrote {{side}} of a block that it allocated")')
    change = f".to(torch.{setting.dtype})" * setting.is_converted + ".eval()" * setting.evaluates
    watched = "" if tried.truth.changes_its_inputs else "*given, "
    head = [
        f"# {one_line(pair.name)}: {name}: {verdict.status}",
        f"# The input: {variation}",
        "# Exits with 0 once the bug is fixed.",
        "import ctypes, faulthandler, sys",
        "",
        "import numpy as np",
        "import torch",
    ]
    lines = [
        "",
        *switches(info.flags, 2),
        *pair.script_lines(variation.seed),
        f"reference, solution = reference{change}.double(), solution{change}.to({info.platform!r})",
        'inputs = torch.load(__file__.removesuffix(".py") + ".pt", weights_only=False)',
        "is_float = lambda one: torch.is_tensor(one) and one.is_floating_point()",
        "wide = [one.double().clone() if is_float(one) else one for one in inputs]",
        f"expected = {call.format('reference, wide')}[{name!r}]",
        "",
        'if sys.platform == "linux":  # have glibc fill fresh memory with NaN',
        f"    ctypes.CDLL(None).mallopt({M_PERTURB}, {PERTURBATION})",
        f"faulthandler.dump_traceback_later({seconds:g}, exit=True)  # ends a hang",
        f"given = [one.to({info.platform!r}) if torch.is_tensor(one) else one for one in inputs]",
        f"before = [(one, one.clone()) for one in ({watched}*solution.parameters(),) if is_float(one)]",
        *run,
        'print("expected", expected, "actual", actual, sep="\\n")',
        "if not all(torch.equal(*both) for both in before):",
        f'    sys.exit("{BUG} the call changed its operands")',
        f"if (actual.shape, actual.dtype) != (expected.shape, torch.{tried.truth.dtypes[name]}):",
        f'    sys.exit(f"{BUG} it is {{actual.dtype}} {{list(actual.shape)}}")',
        "errors = (actual.cpu().double() - expected).abs()",
        "usual = errors.square().mean().sqrt()",
        f"if not (errors.max() <= {allowed.largest:.3g} and usual <= {allowed.rms:.3g}):",
        f'    sys.exit(f"{BUG} it is off by up to {{errors.max():.3g}}")',
    ]
    copies = copies_for("\n".join([*head, *lines]), [built, called, gradients, with_margins])
    return "\n".join([*head, *copies, *lines]) + "\n"
