"""The commands of a nightly job: `night` and `history`."""

import sys
import tempfile
from datetime import date
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from sweep.cli import options
from sweep.cli.terminal import Exit, print_lines
from sweep.model.files import expanded

State = Annotated[
    Path, Option(metavar="DIR", help="The folder that lasts from night to night; none at first.")
]
Tonight = Annotated[Path, Argument(metavar="RUN", help="The folder of tonight's whole run.")]
Accept = Annotated[
    bool, Option("--accept", help="Take a complete run as good even though it regressed or has fewer cases.")
]
Seed = Annotated[
    int | None, Option(metavar="N", min=0, help="Another for each night. Default: today's date, as 20261225.")
]
NEW_CASES, _LEAST_CHECKED, _EXPLAINED = 2000, 90, 5


def _seed(given: int | None) -> int:
    return int(f"{date.today():%Y%m%d}") if given is None else given


@options.takes(
    *("devices", "sample", "supported", "set", "where", "known", "no_known", "require_checked"),
    *("jobs", "ray", "timeout", *options.JUDGING),
)
def run(
    state: State,
    config: Annotated[
        list[str] | None, Argument(metavar="[CONFIG]", help="As for `sweep run`. Default: nightly.")
    ] = None,
    *,
    given: options.Given,
    new: Annotated[
        int | None,
        Option(
            metavar="N", min=0, help="How many cases are new tonight. Default: a third of the fixed ones."
        ),
    ] = None,
    seed: Seed = None,
    accept: Accept = False,
    markdown: options.Markdown = None,
) -> Exit:
    """Run a whole night: the fixed cases, new ones, and all that still fail.

    Exits with 1 for a failure that is new since the last good night, and with 3 if a device was lost or
    checked less than 90% of its tensors. It keeps the rows, and writes DIR/report.html and DIR/junit.xml.
    """
    from sweep.runner.memory import collect_garbage_rarely
    from sweep.runs.comparing import run_a_night
    from sweep.store.failures import NightState
    from sweep.store.writer import check_report_paths

    check_report_paths([markdown], reading=[])
    collect_garbage_rarely()
    if given["require_checked"] is None:
        given["require_checked"] = _LEAST_CHECKED
    with tempfile.TemporaryDirectory() as scratch:
        name, kept = options.config_of(config) or "nightly", NightState(expanded(state))
        folder = run_a_night(name, kept, given, new, _seed(seed), Path(scratch))
    return finish(folder, state, accept, markdown)


def finish(run: Tonight, state: State, accept: Accept = False, markdown: options.Markdown = None) -> Exit:
    """End a night that ran in parts, as `night run` ends its own: judge, keep, explain and report it."""
    from sweep.report.diff import DiffSummary
    from sweep.report.html.page import html_page
    from sweep.report.junit import junit_xml
    from sweep.report.markdown import diff_markdown, run_markdown
    from sweep.report.overview import Overview
    from sweep.runs.comparing import keep_night, open_comparison
    from sweep.runs.progress import Progress
    from sweep.store.failures import NightState
    from sweep.store.folder import RunFolder
    from sweep.store.results import open_results
    from sweep.store.writer import check_report_paths, write_report
    from sweep.triage.explain import Effort, explain

    check_report_paths([markdown], reading=[run])
    kept, folder = NightState(expanded(state)), RunFolder(expanded(run))
    with open_comparison(kept.good.path, run, [], missing_ok=True) as comparison:
        summary = DiffSummary(comparison, accepted=accept)
        verdict, lines, texts = summary.verdict(), summary.night_lines(), [diff_markdown(summary)]
    print_lines([*lines, "", *keep_night(run, kept, accept)[0]])
    if markdown:
        write_report(markdown, texts[0])
    with open_results(run) as results:
        labels = results.labels
    found = explain(folder, labels, Effort(inquiries=_EXPLAINED), Progress(True).say)
    print_lines(found.problems, sys.stderr)
    with open_results(run) as results:
        overview = Overview(results, kept.path, verdict)
        write_report(kept.path / "junit.xml", junit_xml(overview))
        if markdown:
            write_report(markdown, "\n".join([*texts, run_markdown(overview)]))
        write_report(page := kept.path / "report.html", html_page(overview))
    print_lines([f"Results: {run}", f"Report: {page}"])
    words = {line.word for line in verdict}
    return Exit.of(complete="INCOMPLETE" not in words, failed="FAILED" in words)


@options.takes("set", "where", "supported")
def cases(
    state: State,
    config: Annotated[
        str, Argument(metavar="CONFIG", help="The config that the new cases come from.")
    ] = "nightly",
    sample: Annotated[int, Option(metavar="N", min=0, help="How many new cases to take.")] = NEW_CASES,
    sample_seed: Seed = None,
    *,
    given: options.Given,
    devices: Annotated[
        list[str] | None,
        Option("--device", "-d", metavar="DEVICE", help="The devices that --supported asks."),
    ] = None,
) -> Exit:
    """Print tonight's new cases and those carried forward, for `sweep run --also`.

    That takes them as they are, so give this command the run's --set, --where and --supported too.
    """
    from sweep.runs.comparing import extra_lines
    from sweep.store.failures import NightState

    choice = {"sample": sample, "sample_seed": _seed(sample_seed), "devices": devices}
    print_lines(extra_lines(config, NightState(expanded(state)), given | choice))
    return Exit.OK


def keep(run: Tonight, state: State, accept: Accept = False) -> Exit:
    """Keep a night's rows, carry its failing cases forward, and make it DIR/good if nothing regressed."""
    from sweep.runs.comparing import keep_night
    from sweep.store.failures import NightState

    lines, is_incomplete = keep_night(run, NightState(expanded(state)), accept)
    print_lines(lines)
    return Exit.of(complete=not is_incomplete, failed=False)


def history(
    state: Annotated[Path, Argument(metavar="DIR", help="The --state of a nightly job.")],
    case: Annotated[str | None, Option(metavar="LINE", help="Follow only this case, night by night.")] = None,
    nights: Annotated[int | None, Option(metavar="N", min=1, help="Only the last N nights.")] = None,
) -> Exit:
    """Say since when cases fail and what changed then, what is flaky, and how the error drifts."""
    from sweep.report.history import case_lines, history_lines
    from sweep.runs.one_case import read_line
    from sweep.store.history import open_history

    with open_history(expanded(state), nights) as found:
        print_lines(history_lines(found) if case is None else case_lines(found, read_line(case).line))
    return Exit.OK
