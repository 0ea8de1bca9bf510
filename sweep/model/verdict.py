"""The verdict on one tensor of a case on a device. A run stores each as a row."""

from collections import Counter
from enum import Enum
from typing import Any, NamedTuple

from sweep.model.case import Case
from sweep.model.notes import Fact, Note, in_words

# How many cases a rule "covered", how many of those "failed" at all, and how many in the "known" way:
# by the rule's number, the device's label and that word.
RuleCounts = Counter[tuple[int, str, str]]
# A device's label, a case's number, and the number of the case that the same lane ran before it, if any.
# There is none for a case that ran right after the one before it in the plan.
RanAfter = tuple[str, int, int | None]


class Status(str, Enum):
    EXACT = "exact"
    CLOSE = "close"
    IMPRECISE = "imprecise"
    OVERFLOW = "overflow"
    WRONG = "wrong"
    WRONG_SHAPE = "wrong_shape"
    ERROR = "error"
    CRASH = "crash"
    TIMEOUT = "timeout"
    UNSUPPORTED = "unsupported"

    def __str__(self) -> str:
        return self.value


ALWAYS_FAILING = frozenset(
    {Status.OVERFLOW, Status.WRONG, Status.WRONG_SHAPE, Status.ERROR, Status.CRASH, Status.TIMEOUT}
)


# The `rerun` of a failing row. It is empty for one that was never rerun.
FAILED_AGAIN, PASSED_ONCE = "failed again", "passed"


class Verdict(NamedTuple):
    """Each field becomes the column of its name, which docs/reference.md describes."""

    case: Case
    device: str
    platform: str
    tensor: str
    status: Status
    failed: bool = False
    notes: tuple[Note, ...] = ()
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
    cause: str = ""
    layers: str = ""
    library_bug: str = ""
    calls: str = ""
    failed_call: str = ""
    relative_error: float | None = None
    rerun: str = ""

    @property
    def message(self) -> str:
        return in_words(self.notes) if self.notes else ""

    @property
    def passed(self) -> bool:
        return not self.failed and self.status is not Status.UNSUPPORTED

    def revised(self, *more: Note, **fields: Any) -> "Verdict":
        """A new verdict with these fields, and with `more` after its notes."""
        notes = fields.pop("notes", self.notes)
        return self._replace(notes=(*notes, *more), **fields)

    def notes_without(self, *facts: Fact) -> tuple[Note, ...]:
        return tuple(note for note in self.notes if note.fact not in facts)


class Blame(NamedTuple):
    """A case that passed, but broke its process for a later one or is wrong within its model."""

    case_id: str
    device: str
    status: Status
    note: Note
    cause: str
