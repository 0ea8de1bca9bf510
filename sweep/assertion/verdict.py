"""What a failed assertion says."""

import shlex
import textwrap
from pathlib import Path

from sweep.model.text import counted, printable, shorten
from sweep.report.commands import case_options, quote_line
from sweep.runs.execution import Finished
from sweep.store.findings import NO_RULE, Finding
from sweep.store.folder import Manifest
from sweep.triage.inquiry import Evidence

_LONGEST_SYMPTOM = 400
_REPEATS_OF_A_FLAKY_CASE = 100
_INDENT = 12


def failure_text(finished: Finished, finding: Finding, evidence: Evidence, replay: str, again: bool) -> str:
    """`again` is for a run of only the cases that failed last time."""
    (cases,) = (one.cases for one in finished.tallies.values())
    whole = finished.manifest["shard"]["cases"]
    heading = f"{cases['failed']:,} of {counted(cases['taken'], 'case')} failed"
    if again:
        heading += ". These are the ones that failed last time, and no others were run."
    elif cases["run"] < whole:
        heading += f". It stopped there, after {cases['run']:,} of {whole:,}."
    answer = evidence.sighting and evidence.sighting.answer
    details = getattr(answer, "traceback", "") or (
        evidence.symptom and evidence.symptom.place and finding.symptom_map
    )
    facts = [
        ("smallest", finding.minimal_case),
        *(("after", line) for line in finding.after),
        ("symptom", shorten(f"{finding.tensor} {finding.status}: {finding.symptom}", _LONGEST_SYMPTOM)),
        (
            "",
            finding.symptom_case not in (None, finding.minimal_case) and f"as seen on {finding.symptom_case}",
        ),
        ("", details),
        ("rule", finding.rule or NO_RULE),
        (
            "",
            finding.rule and finding.rule_on_new_cases and f"it covers {finding.rule_on_new_cases}, all new",
        ),
        ("note", evidence.trial.is_flaky and "It fails only sometimes."),
        ("replay", replay),
    ]
    lines = [
        f"  {name:<{_INDENT - 2}}" + textwrap.indent(text, " " * _INDENT).lstrip()
        for name, text in facts
        if text
    ]
    return printable("\n".join([heading, *lines]))


def replay_command(finding: Finding, evidence: Evidence, manifest: Manifest, folder: Path) -> str:
    """A failure that needs an earlier call takes a file of cases, which this writes."""
    options = case_options(finding.device, manifest)
    options += f" --repeat {_REPEATS_OF_A_FLAKY_CASE}" * evidence.trial.is_flaky
    if not finding.after:
        return f"sweep case {quote_line(finding.minimal_case)} {options}"
    (cases := folder / "replay.txt").write_text("\n".join([*finding.after, finding.minimal_case, ""]))
    return f"sweep run {shlex.quote(str(cases))} {options} -j 1"
