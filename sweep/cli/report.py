"""`sweep report`"""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from sweep.cli import options
from sweep.cli.exits import Exit, show
from sweep.model.errors import BadInput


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
    from sweep.store.results import open_results
    from sweep.store.writer import check_report_paths, write_report

    if not (html or junit or markdown):
        raise BadInput("name a report to write: --html FILE, --junit FILE or --markdown FILE")
    check_report_paths([html, junit, markdown], reading=[run])
    with open_results(run) as results:
        overview = Overview(results)
        for path, render in ((junit, junit_xml), (markdown, run_markdown), (html, html_page)):
            if path:
                write_report(path, render(overview))
        show((f"INCOMPLETE: {gap}" for gap in results.gaps), sys.stderr)
        return Exit.of(complete=not results.gaps, failed=False)
