"""The commands that read runs: `show`, `report`, `diff` and `merge`."""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from sweep.cli import options
from sweep.cli.terminal import Exit, print_lines
from sweep.model.errors import BadInput
from sweep.model.files import expanded
from sweep.model.text import counted

_SCREENFUL, _WORST = 50, 10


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
    """Print a run's whole summary and its largest diffs, or with any option its rows."""
    from sweep.report.rows import row_lines
    from sweep.report.selection import select, worst_rows
    from sweep.report.summary import Summary
    from sweep.store.results import open_results

    as_table = format is options.Formats.table
    with open_results(run) as results:
        if as_table and not (where or columns or sort or group_by) and limit is None:
            print_lines(Summary.of(results).lines())
            if (worst := worst_rows(results, _WORST)).count:
                shown = min(_WORST, worst.count)
                heading = f"The {shown} worst of {counted(worst.count, 'row')}; --limit 0 prints all:"
                print_lines(["", heading, *row_lines("table", worst.names, worst.tables)])
            return Exit.of(complete=not results.gaps, failed=False)
        most = _SCREENFUL if limit is None and as_table else limit or None
        found = select(results, where or [], columns or [], sort or [], group_by or [], most, brief=as_table)
        print_lines(row_lines(format.value, found.names, found.tables))
        if as_table and most and found.count > most:
            print_lines([f"The first {most:,} of {found.count:,}; --limit 0 prints all."])
        for problem in results.problems:
            print_lines([f"INCOMPLETE: {problem}"], sys.stderr)
    return Exit.OK


def report(
    run: options.Results,
    html: Annotated[Path | None, Option(metavar="FILE", help="Write one page that opens offline.")] = None,
    junit: Annotated[Path | None, Option(metavar="FILE", help="Write JUnit XML for a CI server.")] = None,
    markdown: options.Markdown = None,
) -> Exit:
    """Write a run as HTML, JUnit XML or Markdown."""
    from sweep.report.html.page import html_page
    from sweep.report.junit import junit_xml
    from sweep.report.markdown import run_markdown
    from sweep.report.overview import Overview
    from sweep.store.history import history_folder
    from sweep.store.results import open_results
    from sweep.store.writer import check_report_paths, write_report

    if not (html or junit or markdown):
        raise BadInput("name a report to write: --html FILE, --junit FILE or --markdown FILE")
    check_report_paths([html, junit, markdown], reading=[run])
    with open_results(run) as results:
        state = results.folder and results.folder.path.absolute().parent.parent
        overview = Overview(results, state if state and history_folder(state).is_dir() else None)
        for path, render in ((junit, junit_xml), (markdown, run_markdown), (html, html_page)):
            if path:
                write_report(path, render(overview))
                print_lines([f"Wrote {path}"], sys.stderr)
        print_lines((f"INCOMPLETE: {gap}" for gap in results.gaps), sys.stderr)
        return Exit.of(complete=not results.gaps, failed=False)


def diff(
    old: Annotated[Path, Argument(metavar="OLD", help="A run's folder, or a parquet or CSV file of rows.")],
    new: Annotated[
        Path | None, Argument(metavar="NEW", help="Another; not needed for two devices of OLD.")
    ] = None,
    devices: Annotated[
        list[str] | None,
        Option(
            "--device",
            "-d",
            metavar="DEVICE",
            help="One: compare only this device. Two: set the first, of OLD, beside the second, of NEW.",
        ),
    ] = None,
    missing_ok: Annotated[
        bool, Option("--missing-ok", help="If OLD does not exist, as on a first night, every failure is new.")
    ] = False,
    markdown: options.Markdown = None,
    format: options.Format = options.Formats.table,
) -> Exit:
    """Say what broke, what got fixed and what is no longer covered.

    Exits with 1 only for a regression: a failure that is not known and that OLD lacks, a result
    that turned unsupported, or a lost device. Exits with 3 if NEW is incomplete or covers a fraction of OLD.
    Of two devices, it exits with 1 if the second has a failure that the first lacks.
    """
    from sweep.report.diff import DiffSummary
    from sweep.report.markdown import diff_markdown
    from sweep.report.rows import row_lines
    from sweep.runs.comparing import open_comparison
    from sweep.store.comparison import CHANGE_COLUMNS
    from sweep.store.writer import check_report_paths, write_report

    check_report_paths([markdown], reading=[old, new])
    with open_comparison(old, new, devices or [], missing_ok) as comparison:
        summary = DiffSummary(comparison)
        if format is options.Formats.table:
            print_lines(summary.lines())
        else:
            print_lines(row_lines(format.value, CHANGE_COLUMNS, comparison.changed_rows()))
            print_lines(map(str, summary.verdict()), sys.stderr)
        if markdown:
            write_report(markdown, diff_markdown(summary))
        return Exit.of(complete=not comparison.problems, failed=bool(comparison.regressions))


@options.takes("no_csv")
def merge(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="The folders of runs of the same cases.")],
    out: Annotated[Path, Option(metavar="DIR", help="Where the joined run goes.")],
    mixed_hardware: Annotated[
        bool, Option("--mixed-hardware", help="Join shards of a device that ran on different hardware.")
    ] = False,
    *,
    given: options.Given,
    expect: Annotated[
        list[str] | None,
        Option(
            metavar="DEVICE", help="The devices that the runs must have between them, as in cpu,xla,cuda."
        ),
    ] = None,
) -> Exit:
    """Join shards, or runs of different devices.

    Exits as `sweep run` would. A shard or an expected device that is missing or unfinished gives 3, and the
    rest is joined all the same.
    """
    from sweep.report.summary import Summary
    from sweep.runs.comparing import missing_devices
    from sweep.store import merge as merging
    from sweep.store.folder import RunFolder
    from sweep.store.results import open_results

    lacks = partial(missing_devices, expect) if expect else lambda _: ()
    merging.merge(runs, RunFolder(expanded(out)), mixed_hardware, not given["no_csv"], lacks)
    with open_results(out) as results:
        print_lines((summary := Summary.of(results)).short_lines())
        failed = any(one.cases["failed"] for one in summary.tallies.values())
        return Exit.of(complete=not results.problems, failed=failed)
