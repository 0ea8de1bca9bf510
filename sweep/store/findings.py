"""One bug, as `sweep explain` reports it. docs/reference.md says what each field means."""

import json
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from sweep.model.errors import BadInput
from sweep.store.folder import RunFolder
from sweep.store.records import as_record, write_json

NO_RULE = "no simple rule"


@dataclass(frozen=True)
class RuleFit:
    """How a rule sorts some cases."""

    failures: int
    failures_covered: int
    passes: int
    passes_covered: int

    def __str__(self) -> str:
        return (
            f"{self.failures_covered:,} of {self.failures:,} failing cases "
            f"and {self.passes_covered:,} of {self.passes:,} passing ones"
        )


@dataclass
class Finding:
    device: str
    op: str
    tensor: str
    status: str
    cause: str
    count: int
    minimal_case: str
    ops: list[str] = field(default_factory=list)
    tensors: list[str] = field(default_factory=list)
    after: list[str] = field(default_factory=list)
    message: str = ""
    symptom: str = ""
    symptom_case: str | None = None
    symptom_map: str | None = None
    rule: str | None = None
    rule_on_run: RuleFit | None = None
    rule_on_new_cases: RuleFit | None = None
    reproduced: bool = False
    shrunk: bool = False
    notes: list[str] = field(default_factory=list)
    repro: str = ""
    repro_fails: bool | None = None
    issue: str = ""
    known_rule: str = ""
    layers: list[str] = field(default_factory=list)
    library_bug: str = ""
    # The places in the plan of the cases that it covers.
    case_numbers: list[int] = field(default_factory=list)

    @property
    def number(self) -> int:
        """The number that its files begin with."""
        return int(PurePath(self.repro).name.partition("_")[0])


def read_findings(folder: RunFolder, labels: Collection[str]) -> list[Finding]:
    try:
        stored = json.loads(folder.findings.read_bytes()) if folder.findings.exists() else []
        findings = sorted(as_record(stored, list[Finding]), key=lambda finding: finding.number)
        if all(one.device in labels for one in findings):
            return findings
    except (OSError, ValueError, TypeError):
        pass
    raise BadInput(f"{folder.findings} is damaged; remove it, or run `sweep explain` on all devices again")


def write_findings(folder: RunFolder, findings: Sequence[Finding]) -> None:
    """It also removes the files of an earlier explanation that these do not replace."""
    write_json(folder.findings, sorted(findings, key=lambda finding: finding.number))
    kept = {Path(finding.repro).stem for finding in findings}
    for path in (folder.path / "repro").glob("*"):
        if re.fullmatch(r"[0-9]+_conv\w+\.(py|md|toml|npz)", path.name) and path.stem not in kept:
            path.unlink()
