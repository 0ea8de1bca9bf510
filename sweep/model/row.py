"""One row of a result: a tensor of a case on a device."""

from dataclasses import dataclass

from sweep.model.case import Case
from sweep.model.status import Status

# What a passing row's message says where its difference from the reference is not rounding.
OVERFLOW = "overflow of a partial sum"
SPREAD = "non-finite values spread"


@dataclass
class Row:
    """Every field but `case` is a column of the same name; docs/results.md says what each means."""

    case: Case
    device: str
    platform: str
    tensor: str
    status: Status
    failed: bool = False
    message: str = ""
    known: bool = False
    unstable: bool = False
    weak: bool = False
    elements: int | None = None
    n_diff: int | None = None
    n_over_tolerance: int | None = None
    max_abs_diff: float | None = None
    max_rel_diff: float | None = None
    error_ratio: float | None = None
    worst_index: str | None = None
    worst_expected: float | None = None
    worst_actual: float | None = None
    baseline: str | None = None
    baseline_n_diff: int | None = None
    baseline_n_over_tolerance: int | None = None
    baseline_max_abs_diff: float | None = None
    digest: str | None = None
    kernel: str | None = None
    case_number: int | None = None

    def note(self, text: str) -> None:
        """Before the symptom, which ends in a map."""
        first, newline, rest = self.message.partition("\nsymptom: ")
        self.message = join_notes(first, text) + newline + rest


@dataclass(frozen=True)
class Blame:
    """A case that passed but broke its process for a later one. Its rows may be on disk already."""

    case_id: str
    device: str
    status: Status
    message: str


def join_notes(*notes: str) -> str:
    return "; ".join(filter(None, notes))
