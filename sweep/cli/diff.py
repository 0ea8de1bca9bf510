"""`sweep diff`"""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from sweep.cli import options
from sweep.cli.exits import Exit, show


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
    """
    from sweep.api.difference import open_comparison
    from sweep.report.diff import DiffSummary
    from sweep.report.markdown import diff_markdown
    from sweep.report.rows import row_lines
    from sweep.store.comparison import CHANGE_COLUMNS
    from sweep.store.writer import check_report_paths, write_report

    check_report_paths([markdown], reading=[old, new])
    with open_comparison(old, new, devices or [], missing_ok) as comparison:
        summary = DiffSummary(comparison)
        if format is options.Formats.table:
            show(summary.lines())
        else:
            show(row_lines(format.value, CHANGE_COLUMNS, comparison.changed_rows()))
            show(summary.verdict(), sys.stderr)
        if markdown:
            write_report(markdown, diff_markdown(summary))
        return Exit.of(complete=not comparison.problems, failed=bool(comparison.regressions))
