"""`sweep case`"""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from sweep.cli import options
from sweep.cli.exits import Exit, show
from sweep.model.errors import IncompleteRun


def case(
    line: Annotated[
        list[str] | None, Argument(metavar="LINE", help='A case, as in "conv2d size=8 kernel=3 stride=2".')
    ] = None,
    devices: options.Devices = None,
    baseline: options.Baseline = None,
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
    timeout: options.Timeout = None,
    atol: options.Atol = None,
    rtol: options.Rtol = None,
    strict: options.Strict = None,
    repeat: options.Repeat = None,
) -> Exit:
    """Run one case and explain the result.

    With no fill in the line and no --data, it runs on both integers and normal data.
    """
    given = {name: value for name, value in locals().items() if name not in ("line", "data", "benchdnn")}
    text = " ".join(line or [])
    if benchdnn:
        return _print_benchdnn(text, data)

    import tempfile

    from sweep.api.execution import execute
    from sweep.api.one_case import request_case
    from sweep.report.case import case_lines

    with tempfile.TemporaryDirectory() as scratch:
        try:
            given |= {"out": scratch if out is None else out, "jobs": 1}
            asked, request, notes = request_case(text, data, given)
            show(notes, sys.stderr)
            finished = execute(request, progress=False, verbose=True)
        except (KeyboardInterrupt, IncompleteRun) as error:
            error.__notes__ = []  # there is nothing worth resuming
            raise
        rows = [row for table in finished.folder.tables() for row in table.to_pylist()]
    show(case_lines(asked, rows, own_tolerance=atol is not None or rtol is not None))
    show(f"INCOMPLETE: {problem}" for problem in finished.manifest["problems"])
    show([f"Results: {out}"] if out else [])
    return Exit.of(finished.manifest["complete"], finished.failed)


def _print_benchdnn(line: str, data: Path | None) -> Exit:
    from sweep.api.data import read_data
    from sweep.api.one_case import read_line
    from sweep.cases.importers.benchdnn import command_of

    command, lost = command_of(read_data(data, line).case if data else read_line(line))
    show([command])
    show([f"benchdnn has no way to say {' '.join(lost)}."] if lost else [], sys.stderr)
    return Exit.OK
