"""What an assertion says of its run."""

import shlex
import textwrap
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sweep.model.keys import RANKS
from sweep.model.text import counted, printable, shorten
from sweep.report.commands import case_options, quote_line
from sweep.runs.execution import Finished
from sweep.store.findings import NO_RULE, Finding
from sweep.store.manifest import Manifest
from sweep.triage.inquiry import Evidence

_LONGEST_SYMPTOM = 400
_REPEATS_OF_A_FLAKY_CASE = 100
_INDENT = 12
_FEW_CASES = 100
_NO_REPLAY = "run the test again; no other process has the kernel as the test has set it up"


def failure_text(
    finished: Finished, finding: Finding, evidence: Evidence, replay: str | None, again: bool
) -> str:
    """`again` is for a run of only the cases that failed last time."""
    (cases,) = (one.cases for one in finished.tallies.values())
    whole = finished.manifest.shard.cases
    heading = f"{cases['failed']:,} of {counted(cases['taken'], 'case')} failed"
    if again:
        heading += ". These are the ones that failed last time, and no others were run."
    elif cases["run"] < whole:
        heading += f". It stopped there, after {cases['run']:,} of {whole:,}."
    answer = evidence.checked and evidence.checked.answer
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
        ("replay", replay or _NO_REPLAY),
    ]
    return _listing(heading, facts)


def failure_here(finished: Finished) -> str:
    """The message for a kernel that fails only in the calling process, which experiments could end."""
    (tally,) = finished.tallies.values()
    row = tally.failures[0]
    facts = [
        ("first", row["case"]),
        ("symptom", shorten(f"{row['tensor']} {row['status']}: {row['message']}", _LONGEST_SYMPTOM)),
        ("replay", _NO_REPLAY),
    ]
    return _listing(f"{tally.cases['failed']:,} of {counted(tally.cases['taken'], 'case')} failed.", facts)


def what_went_unchecked(finished: Finished, functions: Sequence[str]) -> str:
    """Nothing has failed in the run. It warns of what leaves that verdict standing."""
    (tally,) = finished.tallies.values()
    problems = list(finished.manifest.problems)
    for name in functions:
        if name == "convolution_backward":
            problems += [] if tally.checked_tensors - {"output"} else [f"no case checked {name}"]
        elif name == "convolution":
            problems += (
                []
                if set(functions).isdisjoint(RANKS)
                else [f"{name} is never called beside an op of its own"]
            )
        elif name not in tally.ops:
            problems.append(
                f"{name} was never called, as the config has no case of it; add one, or leave it out"
            )
        elif name not in tally.checked_ops:
            problems.append(f"no case checked {name}")
    if problems:
        reasons = [
            f"  {counted(n, 'tensor')} unsupported: {why}" for why, n in tally.unsupported.most_common(3)
        ]
        return "\n".join([f"It was not fully checked: {'; '.join(problems)}", *reasons])
    remarks = [note for note in finished.manifest.notes if "--supported" in note]
    if tally.cases["taken"] < min(_FEW_CASES, tally.cases["run"] / 2):
        remarks.append(
            f"only {tally.cases['taken']:,} of {counted(tally.cases['run'], 'case')} were supported; "
            "sample=300 takes 300 that are"
        )
    for remark in remarks:
        warnings.warn(f"sweep.assert_correct: {remark}", stacklevel=6)
    return ""


def _listing(heading: str, facts: Sequence[tuple[str, Any]]) -> str:
    lines = [
        f"  {name:<{_INDENT - 2}}" + textwrap.indent(text, " " * _INDENT).lstrip()
        for name, text in facts
        if text
    ]
    return printable("\n".join([heading, *lines]))


def replay_command(finding: Finding, evidence: Evidence, manifest: Manifest, folder: Path) -> str:
    """A failure that needs an earlier call takes a file of cases, which this writes."""
    options = case_options(finding.device, manifest)
    if evidence.trial.is_flaky:
        options += f" --repeat {_REPEATS_OF_A_FLAKY_CASE}"
    if not finding.after:
        return f"sweep case {quote_line(finding.minimal_case)} {options}"
    (cases := folder / "replay.txt").write_text("\n".join([*finding.after, finding.minimal_case, ""]))
    return f"sweep run {shlex.quote(str(cases))} {options} -j 1"
