"""A rule that says which failures are known."""

from collections import Counter
from dataclasses import dataclass

from sweep.model.row import Row


@dataclass(frozen=True)
class KnownRule:
    """The fields are the keys of a [[known]] table; docs/known-failures.md says what each means."""

    reason: str
    device: tuple[str, ...]
    where: str
    link: str = ""
    platform: str = ""
    hardware: str = ""
    versions: tuple[tuple[str, str], ...] = ()
    kernel: str = ""
    tensors: tuple[str, ...] = ()
    statuses: tuple[str, ...] = ()
    message: str = ""
    cured_by: str = ""
    same_as: str = ""
    alone: bool = False
    timeout: float | None = None
    in_library: bool = False
    examples: tuple[str, ...] = ()
    cases: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.reason} ({self.link})" if self.link else self.reason

    def concerns(self, row: Row) -> bool:
        """For a row of a device and a case that the rule is about."""
        has_kernel = row.kernel is None or row.kernel.startswith(self.kernel)
        return has_kernel and (not self.tensors or row.tensor in self.tensors)

    def describes(self, row: Row) -> bool:
        has_status = not self.statuses or row.status.value in self.statuses
        return self.concerns(row) and has_status and self.message in row.message


# By case line and device label: the rules that are about them, by their numbers.
Expectations = dict[tuple[str, str], dict[int, KnownRule]]
# How many cases a rule "covered", how many of those "failed" at all, and how many in the "known" way:
# by the rule's number, the device's label and that word.
RuleCounts = Counter[tuple[int, str, str]]
