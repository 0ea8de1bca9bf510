"""`sweep show`"""

import sys
from typing import Annotated

from typer import Option

from sweep.cli import exits, options
from sweep.cli.exits import Exit

_SCREENFUL = 50


def show(
    run: options.Results,
    where: Annotated[
        list[str] | None,
        Option(metavar="EXPR", help='Keep the rows for which this holds, as in "failed and stride > 1".'),
    ] = None,
    columns: Annotated[
        list[str] | None,
        Option(
            metavar="A,B",
            help="The columns to print. Default: a few in a table, else all. "
            "`kernel` is the case's key, and `implementation` the kernel that ran.",
        ),
    ] = None,
    sort: Annotated[
        list[str] | None,
        Option(metavar="A,-B", help="Sort by these columns; a minus puts the largest first."),
    ] = None,
    group_by: Annotated[
        list[str] | None, Option(metavar="A,B", help="Count the cases and failures for each value of these.")
    ] = None,
    limit: Annotated[
        int | None,
        Option(
            metavar="N",
            min=0,
            help=f"Print N rows, or all for 0. Default: {_SCREENFUL} in a table, else all.",
        ),
    ] = None,
    format: options.Format = options.Formats.table,
) -> Exit:
    """Print a run's summary, or with any option its rows."""
    from sweep.api.selection import select
    from sweep.report.rows import row_lines
    from sweep.report.summary import Summary
    from sweep.store.results import open_results

    as_table = format is options.Formats.table
    with open_results(run) as results:
        if as_table and not (where or columns or sort or group_by) and limit is None:
            exits.show(Summary.of(results).lines())
            return Exit.of(complete=not results.gaps, failed=False)
        most = _SCREENFUL if limit is None and as_table else limit or None
        found = select(results, where or [], columns or [], sort or [], group_by or [], most, brief=as_table)
        exits.show(row_lines(format.value, found.names, found.tables))
        if as_table and most and found.count > most:
            exits.show([f"The first {most:,} of {found.count:,}; --limit 0 prints all."])
        for problem in results.problems:
            exits.show([f"INCOMPLETE: {problem}"], sys.stderr)
    return Exit.OK
