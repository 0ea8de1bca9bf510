"""The assertion on a module against its reference. It chooses its processes as `check.py` does."""

import os
import shutil
import sys
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from types import FrameType
from typing import Any

from sweep.assertion import caller
from sweep.assertion.kept import KeptRun
from sweep.assertion.transport import FILE, handed_over
from sweep.cases.settings import read_options
from sweep.devices.host import LANE
from sweep.devices.spec import DeviceSpec, parse_devices
from sweep.model.errors import BadInput, SweepError, quote, suggest
from sweep.model.files import expanded
from sweep.report.summary import summary_of_a_run
from sweep.runner.in_process import OwnProcess
from sweep.runner.orders import TimeLimits
from sweep.runner.process import DeviceProcess
from sweep.runner.snapshot import snapshot
from sweep.runs.execution import Finished
from sweep.solutions.checking import OPTIONS, check, study, trials_of
from sweep.solutions.sources import Built
from sweep.solutions.trials import Reference
from sweep.store.folder import RunFolder
from sweep.store.writer import check_destination

MEMBERS = ("module", "reference", "inputs")


def why_the_module_fails(keywords: Mapping[str, Any], frame: FrameType) -> str:
    """The reason is empty if it passes."""
    members, given = _sorted(keywords)
    kept = (
        Path(expanded(given["out"]))
        if "out" in given
        else KeptRun.of(frame, (type(members["module"]).__name__, given)).path
    )
    if "out" in given:
        check_destination(RunFolder(kept), resume=False)
    else:
        shutil.rmtree(kept, ignore_errors=True)
    with (
        tempfile.TemporaryDirectory(prefix="sweep-") as scratch,
        handed_over(members, frame.f_globals, Path(scratch, "modules")) as unsendable,
    ):
        theirs, mine = (type(members[name]).__name__ for name in ("reference", "module"))
        pair = Built(theirs, mine, Path(scratch, "modules", FILE))
        try:
            finished = _checked(pair, members, given, unsendable)
        except BadInput:
            raise
        except SweepError as error:
            return f"It could not be checked: {error}"
        if finished.failed or "out" in given:
            shutil.copytree(finished.folder.path, kept, dirs_exist_ok=True)
        if not finished.failed:
            return ""
        shutil.copytree(pair.path.parent, kept, dirs_exist_ok=True)
    return "\n".join(summary_of_a_run(RunFolder(kept), finished.manifest, finished.tallies))


def _sorted(keywords: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    torch = sys.modules.get("torch")
    for name in keywords.keys() - {*MEMBERS, *OPTIONS}:
        raise BadInput(
            f"with module=, assert_correct takes no {quote(name)}; {suggest(name, [*MEMBERS, *OPTIONS])}"
        )
    modules = [keywords.get(name) for name in ("module", "reference")]
    if not (torch and all(isinstance(one, torch.nn.Module) for one in modules) and "inputs" in keywords):
        raise BadInput("give two torch modules and a tuple, as in module=mine, reference=theirs, inputs=(x,)")
    if modules[0] is modules[1]:
        raise BadInput("the module is its own reference, so it cannot fail; give another")
    inputs = keywords["inputs"] if isinstance(keywords["inputs"], tuple | list) else [keywords["inputs"]]
    members = {"module": modules[0], "reference": modules[1], "inputs": list(inputs)}
    return members, read_options({name: keywords[name] for name in OPTIONS if name in keywords})


def _checked(pair: Built, members: Mapping[str, Any], given: Mapping[str, Any], unsendable: str) -> Finished:
    """Where a fork cannot stand for this process, a fresh one meets any crash first."""
    place = next((str(one.device) for one in members["inputs"] if hasattr(one, "is_cuda")), "cpu")
    (cpu,), (spec,) = parse_devices(["cpu"]), parse_devices([place])
    for name, value in caller.switches().items():
        if any(option.name == name for option in spec.device_class.options):
            spec = spec.with_option(f"{name}={value}")

    def run(reference: Reference, process: DeviceProcess) -> Finished:
        own = {**given, "out": tempfile.mkdtemp(dir=pair.path.parents[1])}
        return check(trials_of(pair, reference, study(reference, own), process, own), own)

    with ExitStack() as stack:

        def process(spec: DeviceSpec) -> DeviceProcess:
            started = DeviceProcess(spec, TimeLimits(), {**os.environ, LANE: "0"}, echo=False)
            return stack.enter_context(closing(started))

        if not caller.cannot_be_forked():
            origin = stack.enter_context(snapshot())
            if not caller.has_threads_that_a_fork_lacks():
                with caller.noting_our_threads():
                    forks = [process(replace(one, origin=origin)) for one in (cpu, spec)]
                    return run(Reference(pair, forks[0]), forks[1])
        if unsendable:
            raise BadInput(
                f"this process cannot be forked for the check, and {unsendable}; "
                "define the modules' classes at the top level of a file"
            )
        if (fresh := run(reference := Reference(pair, process(cpu)), process(spec))).failed:
            return fresh
        # A call may update a module's buffers, and `set` would convert it.
        module = members["module"]
        tensors = [(one, one.detach().clone()) for one in (*module.parameters(), *module.buffers())]
        modes = {one: one.training for one in module.modules()}
        try:
            with caller.left_as_it_was(), closing(OwnProcess(spec, None, None, echo=False)) as here:
                return run(reference, here)
        finally:
            for one, before in tensors:
                one.data = before
            for one, mode in modes.items():
                one.training = mode
