"""`sweep case`"""

import dataclasses
from typing import Annotated

from typer import Argument, Option

from sweep.cli import options
from sweep.cli.exits import Exit, show
from sweep.model.errors import IncompleteRun, located, quote

# Integers tell a bug from rounding; real numbers show narrowed precision.
_FILLS = ("integers", "normal")


def case(
    line: Annotated[
        list[str], Argument(metavar="LINE", help='A case, as in "conv2d size=8 kernel=3 stride=2".')
    ],
    devices: options.Devices = None,
    baseline: options.Baseline = None,
    out: Annotated[str | None, Option(metavar="DIR", help="Keep the results in this folder.")] = None,
    timeout: options.Timeout = None,
    atol: options.Atol = None,
    rtol: options.Rtol = None,
    strict: options.Strict = None,
    repeat: options.Repeat = None,
) -> Exit:
    """Run one case and explain the result.

    With no fill in the line, it runs on both integers and normal data.
    """
    given = {name: value for name, value in locals().items() if name != "line"}

    import tempfile

    from sweep.api.execution import execute
    from sweep.api.request import make_request
    from sweep.cases.source import Source
    from sweep.model.line import parse_line, read_keys
    from sweep.report.case import case_lines

    text = " ".join(line)
    with located(f"case {quote(text)}"):
        asked = parse_line(text)
    fills = [asked.fill] if "fill" in read_keys(text) else _FILLS
    source = Source("case", "\n".join(dataclasses.replace(asked, fill=fill).line for fill in fills))
    with tempfile.TemporaryDirectory() as scratch:
        try:
            request = make_request(source, given | {"out": scratch if out is None else out, "jobs": 1})
            finished = execute(request, progress=False, verbose=True)
        except (KeyboardInterrupt, IncompleteRun) as error:
            error.__notes__ = []  # there is nothing worth resuming
            raise
        rows = [row for table in finished.folder.tables() for row in table.to_pylist()]
    show(case_lines(asked, rows, own_tolerance=atol is not None or rtol is not None))
    show(f"INCOMPLETE: {problem}" for problem in finished.manifest["problems"])
    show([f"Results: {out}"] if out else [])
    return Exit.of(finished.manifest["complete"], finished.failed)
