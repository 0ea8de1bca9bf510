"""`sweep check`: problems and solutions in the files of KernelBench."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from sweep.cases.settings import read_options
from sweep.devices import nvidia
from sweep.devices.spec import DeviceSpec, parse_devices
from sweep.devices.user_code import check_syntax
from sweep.model.errors import BadInput, SweepError, located
from sweep.model.files import expanded
from sweep.runner.orders import TimeLimits
from sweep.runner.process import DeviceProcess
from sweep.runs.execution import Finished
from sweep.solutions.checking import check, study, trials_of
from sweep.solutions.sources import Files
from sweep.solutions.trials import Reference
from sweep.store.folder import RunFolder
from sweep.store.writer import check_destination


def pairs_of(problem: str, solutions: Sequence[str]) -> list[Files]:
    """A folder stands for its Python files. In a folder of problems, each has its solution's name."""
    for name in (one for one in (problem, *solutions) if not expanded(one).exists()):
        raise BadInput(f"there is no file or folder {name}; check the path")
    pairs = []
    for written in solutions:
        is_a_folder = expanded(written).is_dir()
        paths = sorted(expanded(written).glob("[!._]*.py")) if is_a_folder else [expanded(written)]
        for path in paths:
            own = str(Path(problem, path.name)) if expanded(problem).is_dir() else problem
            if not expanded(own).is_file():
                raise BadInput(f"{problem} has no problem {path.name}; give each solution its problem's name")
            if not (is_a_folder and path.samefile(expanded(own))):
                name = str(Path(written, path.name)) if is_a_folder else written
                pairs.append(Files(own, name, expanded(own).absolute(), path.absolute()))
    if not pairs:
        raise BadInput(f"{' and '.join(solutions)} holds no solution; put Python files there")
    return sorted(dict.fromkeys(pairs), key=lambda pair: pair.problem)


def _process(stack: ExitStack, spec: DeviceSpec) -> DeviceProcess:
    process = stack.enter_context(closing(DeviceProcess(spec, TimeLimits(), dict(os.environ), echo=False)))
    process.launch()
    return process


def _has_a_gpu(_: object) -> bool:
    return nvidia.ask_driver() is not None


def check_files(pairs: Sequence[Files], options: Mapping[str, Any]) -> Iterator[Finished | SweepError]:
    """A solution that cannot be checked does not end the others."""
    given, (cpu,) = read_options(options), parse_devices(["cpu"])
    named = parse_devices(given.pop("devices", []))
    if len(named) > 1 or any(spec.back_end not in ("cpu", "cuda", "xla", "torch device") for spec in named):
        raise BadInput("a module runs on one torch device, such as cpu or cuda; name one with -d")
    outs = [_out(given["out"], pair, pairs) if "out" in given else None for pair in pairs]
    for taken in filter(None, outs):
        check_destination(RunFolder(expanded(taken)), resume=False)
    with ExitStack() as stack:
        theirs, mine = _process(stack, cpu), _process(stack, named[0] if named else cpu)
        if not named and theirs.ask(_has_a_gpu, TimeLimits().for_start) is True:
            mine = _process(stack, parse_devices(["cuda"])[0])
        reference, studied = None, None
        for pair, out in zip(pairs, outs, strict=True):
            try:
                with located(pair.name):
                    check_syntax(pair.path)
                if not (reference and studied and reference.pair.problem == pair.problem):
                    theirs.stop()
                    reference, studied = Reference(pair, theirs), None
                    studied = study(reference, given)
                own = given | ({"out": out} if out else {})
                yield check(trials_of(pair, reference, studied, mine, own), own)
            except SweepError as error:
                yield error


def _out(out: str, pair: Files, pairs: Sequence[Files]) -> str:
    if len(pairs) == 1:
        return out
    is_unique = sum(one.path.stem == pair.path.stem for one in pairs) == 1
    return str(Path(out, pair.path.stem if is_unique else f"{pair.path.stem}-{pairs.index(pair) + 1}"))
