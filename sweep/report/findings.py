"""What `sweep explain` prints."""

import shlex
from collections.abc import Sequence

from sweep.model.layers import some_layers
from sweep.model.text import counted, shorten
from sweep.store.findings import NO_RULE, Finding
from sweep.store.folder import RunFolder

_LONGEST_SYMPTOM = 300


def findings_lines(
    folder: RunFolder, findings: Sequence[Finding], cases: int, labels: Sequence[str]
) -> list[str]:
    if not findings:
        return [f"Nothing to explain: no case of {folder.path} fails on {' or '.join(labels)}."]
    lines = [f"{counted(len(findings), 'finding')} in {counted(cases, 'failing case')}.", ""]
    for finding in findings:
        lines += [*_finding(finding, folder), ""]
    if any(finding.issue for finding in findings):
        lines.append(
            "Beside a new bug's script lie a report for a tracker (.md) and a known-failure rule (.toml)."
        )
    if any(finding.library_bug for finding in findings):
        lines.append("To accept the libraries' known bugs, give `sweep run` --known upstream.")
    return [
        *lines,
        f"After a fix: {shlex.join(['sweep', 'run', str(folder.path), '--failed'])}",
    ]


def _finding(finding: Finding, folder: RunFolder) -> list[str]:
    facts = [("known", finding.library_bug)] if finding.library_bug else []
    facts.append(("rule", finding.rule or NO_RULE))
    if finding.rule_on_run:
        facts.append(("", f"in the run, it covers {finding.rule_on_run}"))
    if finding.rule_on_new_cases:
        facts.append(("", f"of new cases near the rule's edge, {finding.rule_on_new_cases}"))
    if finding.layers:
        facts.append(("layers", some_layers(finding.layers)))
    facts.append(("smallest", finding.minimal_case))
    facts += [("after", line) for line in finding.after]
    facts.append(("symptom", shorten(finding.symptom, _LONGEST_SYMPTOM)))
    if finding.symptom_case and finding.symptom_case != finding.minimal_case:
        facts.append(("", f"as seen on {finding.symptom_case}"))
    facts += [("note", note) for note in finding.notes]
    facts.append(("repro", shlex.join(["python", str(folder.path / finding.repro)])))
    heading = (
        f"{finding.number}. {finding.device}: {finding.status} in {counted(finding.count, 'case')}: "
        f"{', '.join(finding.tensors)} of {', '.join(finding.ops)}"
    )
    return [heading, *(f"   {name:<9} {text}" for name, text in facts)]
