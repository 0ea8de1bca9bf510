"""The commands that check a device: `run`, `case` and `explain`."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from sweep.cases.settings import NAMES
from sweep.cli import options
from sweep.cli.terminal import Exit, print_lines
from sweep.model.errors import BadInput, IncompleteRun
from sweep.model.files import expanded


@options.takes(*(name for name in NAMES if name != "default_devices"))
def run(
    words: options.Config = None,
    *,
    given: options.Given,
    failed: Annotated[
        bool, Option("--failed", help="Run the failing cases of the run given as CONFIG again, in a new run.")
    ] = False,
) -> Exit:
    """Run a sweep and write its results.

    A case that names no fill runs on both integers and real-valued data.
    """
    from sweep.networks.files import run_if_a_model
    from sweep.report.summary import summary_of_a_run
    from sweep.runner.memory import collect_garbage_rarely
    from sweep.runs.execution import execute
    from sweep.runs.failed_again import request_failures
    from sweep.runs.progress import Progress
    from sweep.runs.request import make_request

    collect_garbage_rarely()
    config = options.config_of(words)
    if not (finished := run_if_a_model(config, given, True, failed)):
        request = (
            request_failures(config, given, Progress(True).say) if failed else make_request(config, given)
        )
        if request is None:
            print_lines([f"PASSED: no case of {config} failed, so there is nothing to run again"])
            return Exit.OK
        finished = execute(request)
    print_lines(summary_of_a_run(finished.folder, finished.manifest, finished.tallies))
    return Exit.of(finished.has_a_verdict, finished.failed)


@options.takes("devices", "baseline", "timeout", *options.JUDGING)
def case(
    line: Annotated[
        list[str] | None, Argument(metavar="LINE", help='A case, as in "conv2d size=8 kernel=3 stride=2".')
    ] = None,
    *,
    given: options.Given,
    out: Annotated[str | None, Option(metavar="DIR", help="Keep the results in this folder.")] = None,
    data: Annotated[
        Path | None,
        Option(
            metavar="FILE.npz", help="Your own input, weight, bias and grad_output, and results to judge."
        ),
    ] = None,
    benchdnn: Annotated[
        bool, Option("--benchdnn", help="Print the case's benchdnn command, and run nothing.")
    ] = False,
    in_process: Annotated[
        bool,
        Option("--in-process", help="Run the kernel in this very process, for a debugger or a sanitizer."),
    ] = False,
) -> Exit:
    """Run one case and explain the result.

    With no fill in the line and no --data, it runs on both integers and real-valued data.
    """
    text = " ".join(line or [])
    if benchdnn:
        return _print_benchdnn(text, data)

    import tempfile

    from sweep.report.case import case_lines
    from sweep.runs.execution import execute
    from sweep.runs.one_case import in_own_process, request_case

    with tempfile.TemporaryDirectory() as scratch:
        try:
            given |= {"out": scratch if out is None else out, "jobs": 1}
            asked, request, notes = request_case(text, data, given)
            request = in_own_process(request) if in_process else request
            print_lines(notes, sys.stderr)
            finished = execute(request, progress=False, verbose=True)
        except (KeyboardInterrupt, IncompleteRun) as error:
            error.__notes__ = []  # there is nothing worth resuming
            raise
        rows = finished.rows()
    print_lines(case_lines(asked, rows, own_tolerance=given["atol"] is not None or given["rtol"] is not None))
    print_lines(f"{one.label}: {remark}" for one in finished.manifest.devices for remark in one.remarks)
    print_lines(f"INCOMPLETE: {problem}" for problem in finished.manifest.problems)
    if finished.failed:
        explain_it = (
            f"sweep explain {shlex.quote(out)}" if out else "add --out DIR, then run sweep explain DIR"
        )
        print_lines(["", f"To shrink it and find its rule: {explain_it}"])
    print_lines([f"Results: {out}"] if out else [])
    return Exit.of(finished.manifest.complete, finished.failed)


def _print_benchdnn(line: str, data: Path | None) -> Exit:
    from sweep.cases.importers.benchdnn import command_of
    from sweep.runs.one_case import read_line
    from sweep.runs.own_tensors import read_data

    command, lost = command_of(read_data(data, line).case if data else read_line(line))
    print_lines([command])
    print_lines([f"benchdnn has no way to say {' '.join(lost)}."] if lost else [], sys.stderr)
    return Exit.OK


def explain(
    run: Annotated[Path, Argument(metavar="RUN", help="The folder of a run.")],
    devices: Annotated[
        list[str] | None,
        Option("--device", "-d", metavar="DEVICE", help="Only this one of the run's devices. Default: all."),
    ] = None,
    budget: Annotated[
        float,
        Option(
            metavar="SECONDS", help="The time for bringing one failure on, shrinking it and finding its rule."
        ),
    ] = 30,
    limit: Annotated[
        int,
        Option(
            metavar="N", min=0, help="How many failures are tried on each device. The rows explain the rest."
        ),
    ] = 20,
    with_known: Annotated[bool, Option("--with-known", help="Explain the known failures too.")] = False,
) -> Exit:
    """Turn a run's failures into findings, each with a rule, a smallest case and a repro script."""
    from sweep.devices.spec import find_label
    from sweep.networks.files import tensors_of
    from sweep.report.findings import findings_lines
    from sweep.runs.progress import Progress
    from sweep.runs.request import stored_devices
    from sweep.store.folder import RunFolder
    from sweep.triage import explain as explanation

    if not 0 < budget < float("inf"):
        raise BadInput(f"--budget {budget}: use a number of seconds above 0")
    folder = RunFolder(expanded(run))
    specs = stored_devices(manifest := folder.read_manifest())
    labels = [find_label(name, specs, "device") for name in devices or []] or [spec.label for spec in specs]
    with tensors_of(manifest) as tensors:
        effort = explanation.Effort(budget, limit, with_known)
        result = explanation.explain(folder, labels, effort, Progress(True).say, tensors=tensors)
    print_lines(findings_lines(folder, result.findings, result.cases, labels))
    print_lines(f"INCOMPLETE: {problem}" for problem in result.problems)
    return Exit.of(complete=not result.problems, failed=False)
