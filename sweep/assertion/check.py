"""Carrying out the assertion: last time's failures first, then the config, then a look at what failed."""

import os
import tempfile
import traceback
import warnings
from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from sweep.assertion.arguments import Arguments, sort_keywords
from sweep.assertion.kept import KeptRun
from sweep.assertion.transport import FILE, pack
from sweep.assertion.verdict import failure_text, replay_command
from sweep.cases.config import Source
from sweep.devices.host import LANE
from sweep.devices.spec import parse_devices
from sweep.model.errors import BadInput, IncompleteRun
from sweep.model.files import expanded
from sweep.model.text import counted
from sweep.runner.orders import TimeLimits
from sweep.runner.process import DeviceProcess
from sweep.runs.execution import Finished, execute
from sweep.runs.request import Request, make_request, source_of
from sweep.store.folder import RunFolder
from sweep.store.writer import check_destination, disk_errors
from sweep.triage.explain import first_finding

# For shrinking the failure and finding its rule. `sweep explain` takes longer, and does better.
_SECONDS_TO_EXPLAIN = 1.5
_FEW_CASES = 100


def why_it_fails(
    config: Any, keywords: Mapping[str, Any], progress: bool, caller: traceback.FrameSummary
) -> str:
    """Empty if it passes."""
    if LANE in os.environ:
        raise BadInput("assert_correct ran as a worker imported its module; call it inside a function")
    arguments, source = sort_keywords(keywords), source_of(config)
    files, out = pack(arguments.members), arguments.run_options.get("out")
    named = [getattr(one, "__qualname__", "") for one in arguments.members.values()]
    kept = KeptRun.of(caller, (_text_of(source), named, arguments.device_options, arguments.run_options))
    with tempfile.TemporaryDirectory(prefix="sweep-") as scratch:
        home = expanded(out).absolute() if out else Path(scratch, "device")
        check_destination(RunFolder(home), arguments.run_options.get("resume", False))
        with disk_errors(home):
            home.mkdir(parents=True, exist_ok=True)
            for name, data in files.items():
                (home / name).write_bytes(data)
        device = f"{home / FILE}{arguments.device_options},name={FILE}"
        options: dict[str, Any] = {
            "fail_fast": True,
            "supported": "sample" in arguments.run_options,
            "no_csv": not out,
        }
        options |= {**arguments.run_options, "devices": [device]}
        earlier = [] if out else kept.failing_lines()
        with closing(
            DeviceProcess(parse_devices([device])[0], TimeLimits(), os.environ, echo=False)
        ) as prober:
            if not isinstance(source, Source):
                prober.launch()  # it imports torch while the cases are chosen
            try:
                for request in _requests(source, options, earlier, Path(scratch)):
                    finished = execute(request, progress)
                    if finished.failed:
                        finding, evidence = first_finding(finished.folder, prober, _SECONDS_TO_EXPLAIN)
                        manifest = finished.manifest if out else kept.replace_with(finished.folder, home)
                        replay = replay_command(finding, evidence, manifest, home if out else kept.path)
                        return failure_text(finished, finding, evidence, replay, request.is_a_part)
            except IncompleteRun as error:
                return f"It could not be checked: {error}"
            except KeyboardInterrupt as error:
                error.__notes__ = getattr(error, "__notes__", []) if out else []  # the folder is about to go
                raise
    problem = _what_went_unchecked(finished, arguments)
    if not problem:
        kept.remove()
    return problem


def _text_of(source: str | Source | None) -> object:
    """Failures are forgotten when the config is edited, as it may no longer hold their cases."""
    if isinstance(source, str) and (path := expanded(source)).is_file():
        return path.stat().st_mtime
    return source.text if isinstance(source, Source) else source


def _requests(
    source: str | Source | None, options: dict[str, Any], earlier: list[str], scratch: Path
) -> Iterator[Request]:
    if earlier:
        yield make_request(source, options | {"out": scratch / "earlier"}, only=earlier)
    yield make_request(source, {"out": scratch / "run"} | options)


def _what_went_unchecked(finished: Finished, arguments: Arguments) -> str:
    (tally,) = finished.tallies.values()
    reasons = [f"  {counted(n, 'tensor')} unsupported: {why}" for why, n in tally.unsupported.most_common(3)]
    idle = [name for name in arguments.functions if name in tally.ops - tally.checked_ops]
    if "convolution_backward" in arguments.functions and tally.checked_tensors <= {"output"}:
        idle.append("convolution_backward")
    problems = finished.manifest["problems"] or [f"no case checked {name}" for name in idle]
    if problems:
        return "\n".join([f"It was not fully checked: {'; '.join(problems)}", *reasons])
    absent = [name for name in arguments.functions if name not in {*tally.ops, "convolution_backward"}]
    remarks = [f"the config has no case of {name}" for name in absent]
    if tally.cases["taken"] < min(_FEW_CASES, tally.cases["run"] / 2):
        remarks.append(
            f"only {tally.cases['taken']:,} of {counted(tally.cases['run'], 'case')} were supported; "
            "sample=300 takes 300 that are"
        )
    for remark in [*remarks, *(note for note in finished.manifest["notes"] if "--supported" in note)]:
        warnings.warn(f"sweep.assert_correct: {remark}", stacklevel=4)
    return ""
