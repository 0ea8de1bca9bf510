"""One bug, as `sweep explain` reports it. docs/explaining.md says what each field means."""

from dataclasses import dataclass, field
from pathlib import PurePath


@dataclass(frozen=True)
class Agreement:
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
    rule_on_run: Agreement | None = None
    rule_on_new_cases: Agreement | None = None
    reproduced: bool = False
    shrunk: bool = False
    notes: list[str] = field(default_factory=list)
    repro: str = ""
    repro_fails: bool | None = None
    issue: str = ""
    known_rule: str = ""

    @property
    def number(self) -> int:
        """That of its files."""
        return int(PurePath(self.repro).name.partition("_")[0])
