"""A script that shows one bug with nothing but NumPy and the device's own library."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from math import ceil
from typing import Any

import numpy as np

from sweep.devices.spec import DeviceSpec
from sweep.judge.bounds import bounds_of
from sweep.judge.lean import MOST_LEAN
from sweep.judge.operands import make_job
from sweep.judge.own_tensors import expected_of
from sweep.judge.reference import Expected
from sweep.model.calls import CALLS
from sweep.model.case import Case
from sweep.model.dtypes import DTYPES
from sweep.model.job import Array, Computed, DeviceInfo, Job, count_poison
from sweep.model.notes import CHANGED_OPERANDS, LOST_DIGITS, ONE_SIDED
from sweep.model.roles import SYMBOLS
from sweep.model.text import indented, one_line
from sweep.model.verdict import Status
from sweep.runner.check import Checked
from sweep.runner.further import job_for
from sweep.runner.memory import M_PERTURB, PERTURBATION
from sweep.runner.orders import LaneSetup
from sweep.triage.copied_source import copies_for
from sweep.triage.inquiry import Evidence
from sweep.triage.probe import Prober
from sweep.triage.script_lines import reference_lines, run_case_lines

BUG = "BUG:"
_SEEDS_TRIED = 6
_LEAST_WATCHDOG_SECONDS = 5
_FLAKY_REPEATS = 200
_MOST_INLINE = 400
# The text and the function of each. RandomState is frozen, so every release of NumPy gives the same.
_INTEGERS = "rng.choice([-4.0, -3.0, -2.0, -1.0, 1.0, 2.0, 3.0, 4.0], {})"
_Draw = tuple[str, Callable[[np.random.RandomState, Any], Any]]
_DRAWS: dict[str, _Draw] = {
    "integers": (_INTEGERS, lambda rng, shape: rng.choice([-4.0, -3, -2, -1, 1, 2, 3, 4], shape)),
    "normal": ("rng.standard_normal({})", lambda rng, shape: rng.standard_normal(shape)),
    "uniform": ("rng.random_sample({})", lambda rng, shape: rng.random_sample(shape)),
    "ones": ("np.ones({})", lambda rng, shape: np.ones(shape)),
}
_SIGNS: _Draw = ("rng.choice([-1.0, 1.0], {})", lambda rng, shape: rng.choice([-1.0, 1.0], shape))


@dataclass
class Script:
    text: str
    # For an .npz file beside it, where only the case's own operands show the bug.
    arrays: dict[str, Array] = field(default_factory=dict)


def write_script(
    evidence: Evidence, spec: DeviceSpec, info: DeviceInfo, prober: Prober | None, setup: LaneSetup
) -> Script:
    trial, device = evidence.trial, spec.device()
    if trial.case.source.sampled or _needs_our_allocator(evidence, info):
        # Plain loops would never finish on a sampled case, and a GPU's memory is poisoned only under sweep.
        return by_sweep(["case", trial.case.line, "-d", spec.argument])
    checked, seed = _on_simple_data(evidence, prober)
    job = checked.job if checked else make_job(trial.case) if seed is None else _simple_job(0, trial.case)
    if trial.signature.call and not job.call:
        job = job_for(trial.signature.call, job) or job
    script = Script("")
    sizes = [values.size for values in job.operands.values()]
    is_small = 0 < min(sizes) <= sum(sizes) <= _MOST_INLINE
    # A user's tensors stay out of the script, which goes into a report for a tracker.
    is_inline = _needs_own_operands(job.case) and is_small and not (trial.earlier or trial.own)

    def block(one: Job, prefix: str) -> list[str]:
        if seed is None and is_inline:
            data = [f"{SYMBOLS[role]} = {_literal(values)}" for role, values in one.operands.items()]
        elif seed is None:
            script.arrays |= {prefix + role: values for role, values in one.operands.items()}
            data = [f'{SYMBOLS[role]} = data["{prefix}{role}"].astype(float)' for role in one.operands]
        else:
            data = simple_data(one.case, seed)[1]
            data += [
                f"{SYMBOLS[role]} *= 2"
                for role in one.case.roles
                if one.call and role == CALLS[one.call].updates
            ]
        if one.call:
            call = device.script_further_call(one.call, one.case, trial.tensor)
        else:
            call = device.script_call(one.case, trial.tensor if one is job else one.case.tensors[-1])
        return ["", f"# {one.case}", *data, *run_case_lines(one.case, call)]

    head = [
        f"# {one_line(spec.label)}: {trial.tensor} of {trial.case.op}: {trial.signature.status}",
        *([f"# It shows {CALLS[job.call].words}."] if job.call else []),
        *(
            ["# The .npz file beside it holds a slice of your own weights and activations."]
            if trial.own
            else []
        ),
        "# Exits with 0 once the bug is fixed.",
        "import sys",
        "",
        "import numpy as np",
        *(['np.seterr(invalid="ignore")'] if trial.case.source.nonfinite else []),
        *device.script_setup(info),
    ]
    lines = [
        *_precautions(evidence, checked),
        *(
            ['data = np.load(__file__.removesuffix(".py") + ".npz")']
            if seed is None and not is_inline
            else []
        ),
    ]
    for number, case in enumerate(trial.earlier):
        lines += [*block(make_job(case), f"before{number}_"), "run_case()  # the bug needs this call first"]
    lines += [*block(job, ""), "", *reference_lines(job.case, trial.tensor), ""]
    lines += _comparison(evidence, job, checked, setup)
    copies = copies_for("\n".join([*head, *lines]), device.script_functions())
    script.text = "\n".join([*head, *copies, *lines]) + "\n"
    return script


def _needs_our_allocator(evidence: Evidence, info: DeviceInfo) -> bool:
    if info.platform != "cuda" or evidence.trial.earlier or not evidence.checked:
        return False
    answer = evidence.checked.answer
    return isinstance(answer, Computed) and (bool(answer.strayed) or _holds_poison(evidence.checked))


def _holds_poison(checked: Checked | None) -> bool:
    return bool(checked and isinstance(checked.answer, Computed) and count_poison(checked.answer.values))


def by_sweep(arguments: list[str]) -> Script:
    command = ["-m", "sweep", *arguments]
    lines = ["import subprocess, sys", "", f"if subprocess.call([sys.executable, *{command!r}]):"]
    return Script("\n".join([*lines, f'    sys.exit("{BUG} see above")', ""]))


def _literal(values: Array) -> str:
    numbers = [repr(n) if str(n) == "-0.0" else repr(n).removesuffix(".0") for n in values.ravel().tolist()]
    return f"np.array([{', '.join(numbers)}], float).reshape({values.shape})"


def _needs_own_operands(case: Case) -> bool:
    """Their recipes are too long for a script."""
    return (
        case.is_quantized
        or bool(case.post_ops)
        or case.fill in ("large", "zeros")
        or case.source.like_a_model
        or case.source.supplied
    )


def _on_simple_data(evidence: Evidence, prober: Prober | None) -> tuple[Checked | None, int | None]:
    """It also gives the seed, which is None where the script must carry the case's own operands."""
    if _needs_own_operands(evidence.trial.case):
        return evidence.checked, None
    if not evidence.checked or not prober:
        return None, 0
    for seed in range(_SEEDS_TRIED if isinstance(evidence.checked.answer, Computed) else 1):
        checked = evidence.trial.afresh().run(prober, partial(_simple_job, seed))
        if evidence.trial.shows_in(checked) and _is_as_asked(checked):
            return checked, seed
    return evidence.checked, None


def _is_as_asked(checked: Checked) -> bool:
    """Whether it failed on the operands that it was given, and not on those of a rerun."""
    return checked.job is checked.asked or bool(checked.verdict.failed_call)


def _simple_job(seed: int, case: Case) -> Job:
    return simple_data(case, seed)[0]


def _precautions(evidence: Evidence, checked: Checked | None) -> list[str]:
    lines = []
    if (
        _holds_poison(checked)
        or evidence.trial.case.is_quantized  # no value of its output marks it as never written
        or evidence.trial.is_flaky
        or (
            checked
            and not isinstance(checked.answer, Computed)
            and checked.verdict.status is not Status.ERROR
        )
    ):
        lines += [
            "",
            'if sys.platform == "linux":  # have glibc fill fresh memory with NaN',
            "    import ctypes",
            f"    ctypes.CDLL(None).mallopt({M_PERTURB}, {PERTURBATION})",
        ]
    if evidence.trial.signature.status is Status.TIMEOUT or evidence.trial.is_flaky:
        seconds = max(_LEAST_WATCHDOG_SECONDS, ceil(2 * evidence.seconds)) * (
            4 if evidence.trial.is_flaky else 1
        )
        lines += [
            "",
            "import faulthandler",
            f"faulthandler.dump_traceback_later({seconds}, exit=True)  # ends a hang",
        ]
    return lines


def _comparison(evidence: Evidence, job: Job, checked: Checked | None, setup: LaneSetup) -> list[str]:
    trial, case = evidence.trial, job.case
    expected, dtype = expected_of(job, trial.tensor), case.result(trial.tensor).dtype
    limit, element = _limit(expected, checked, setup)
    checks = [
        "actual, dtype, changed = run_case()",
        f'if (actual.shape, dtype) != (expected.shape, "{dtype}"):',
        f'    sys.exit(f"{BUG} expected {dtype} {{expected.shape}}, actual {{dtype}} {{actual.shape}}")',
        f"wrong = ~(np.abs(actual - expected) <= {limit:.3g}){element}",
    ]
    if trial.signature.status is Status.OVERFLOW:
        checks += [
            f"if max(np.abs(one).max() for one in (x, w, expected)) >= {expected.dtype.largest}:",
            f'    sys.exit(f"{BUG} the layer overflows {dtype}: expected {{expected}}, actual {{actual}}")',
        ]
    if trial.signature.cause == ONE_SIDED:
        checks += [
            f"errors = np.ldexp(actual - expected, {expected.dtype.precision} - np.frexp(expected)[1])",
            "lean = [np.mean((np.clip(errors, -1, 1) * way)[errors != 0]) for way in (1, np.sign(expected))]",
            f"if max(np.abs(lean)) > {MOST_LEAN}:",
            f'    sys.exit(f"{BUG} its errors lean one way, by {{max(np.abs(lean)):.2f}} of the last digit")',
        ]
    if case.source.nonfinite:
        space = tuple(range(2, expected.values.ndim))
        checks += [
            "# What depends on a NaN must be non-finite, and the rest of its sample and channel may be.",
            f"may = np.array({_planes(expected.taint.allowed, space)}, bool)",
            "wrong &= np.isfinite(actual) | ~may",
        ]
    elif not np.isfinite(expected.rounded).all():
        checks += [
            f"wrong &= ~((np.abs(expected) > {expected.dtype.largest}) & (actual * expected == np.inf))"
        ]
    if trial.is_flaky:
        first = f"for attempt in range({_FLAKY_REPEATS}):  # it fails only sometimes"
        checks = [first, *indented([*checks, "if wrong.any() or changed:", "    break"])]
    return [
        *checks,
        'print("expected", expected, "actual", actual, sep="\\n")',
        "if changed:",
        f'    sys.exit(f"{BUG} {CHANGED_OPERANDS}: {{changed}}")',
        "if wrong.any():",
        f'    sys.exit(f"{BUG} {{wrong.sum()}} of {{wrong.size}} elements are wrong")',
    ]


def _planes(mask: Array, space: tuple[int, ...]) -> str:
    return str(mask.any(space, keepdims=True).astype(int).tolist())


def _limit(expected: Expected, checked: Checked | None, setup: LaneSetup) -> tuple[float, str]:
    """One bound for the whole tensor, or where that would hide the error, for its worst element."""
    if not expected.values.size:
        return 0, ""
    bounds = bounds_of(expected, slice(0, expected.values.size))
    lenient = (expected.dtype.is_half or expected.job.case.is_quantized) and not setup.strict
    limits = bounds.narrow if lenient else bounds.close
    if setup.tolerance.decides:
        limits = setup.tolerance.allowance(expected.rounded, expected.dtype, expected.step).reshape(-1)
        limits = limits + np.abs(expected.rounded - expected.values).reshape(-1)
    if (
        checked
        and isinstance(checked.answer, Computed)
        and checked.answer.values.shape == expected.values.shape
    ):
        errors = np.abs(checked.answer.values - expected.values).reshape(-1)
        if checked.verdict.cause == LOST_DIGITS:  # its errors lie within the bounds
            return min(limits.max(), errors.max() / 2), ""
        if (errors <= 1.01 * limits.max()).all() and (errors > limits).any():
            worst = int(np.argmax(errors - limits))
            return limits[worst], f" & (np.arange(actual.size) == {worst}).reshape(actual.shape)"
    return limits.max(), ""


def simple_data(case: Case, seed: int) -> tuple[Job, list[str]]:
    """A job like the case's own, and the lines that make its operands, not yet rounded."""
    own, fill = make_job(case).operands, "integers" if case.source.thinned else case.fill
    rng = np.random.RandomState((seed + case.seed) % 2**32)
    lines = [f"rng = np.random.RandomState({(seed + case.seed) % 2**32})"] if fill != "ones" else []
    operands: dict[str, Array] = {}
    for role, shape, dtype, layout in case.operands:
        original, name = own[role], SYMBOLS[role]
        text, draw = _SIGNS if fill == "integers" and DTYPES[dtype].is_half else _DRAWS[fill]
        if layout == "expanded":
            values = np.full(shape, draw(rng, 1)[0])
            lines.append(f"{name} = np.full({shape}, {text.format(1)}[0])")
        else:
            values = draw(rng, shape)
            lines.append(f"{name} = {text.format(shape)}")
        for index in np.argwhere(~np.isfinite(original)).tolist():
            values[tuple(index)] = special = original[tuple(index)]
            lines.append(f"{name}{index} = {str(special).replace('nan', 'np.nan').replace('inf', 'np.inf')}")
        operands[role] = DTYPES[dtype].round(values)
    return Job(case, operands), lines
