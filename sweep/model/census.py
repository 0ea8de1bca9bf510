"""The counts of a plan."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Census:
    """What became of the combinations."""

    cases: int = 0
    tensors: int = 0
    # Of a model, log or table: its `problems`, and how many of them were `skipped` or `repeated`.
    imported: dict[str, int] = field(default_factory=dict)
    # The grids, and the ops of other grids, of which `set` and `where` left no case.
    emptied: list[str] = field(default_factory=list)
    by_op: Counter[str] = field(default_factory=Counter)
    invalid: Counter[str] = field(default_factory=Counter)
    filtered: int = 0
    duplicates: int = 0
    # Of the cases, those that only `also` has, and those that repeat another on real-valued data.
    added: int = 0
    twins: int = 0
    # Whether a case that names no fill gets a twin. A run of an earlier release is resumed without.
    has_twins: bool = True
    # The listed cases and the user's grids that `set` made invalid, with the reason.
    made_invalid: dict[str, str] = field(default_factory=dict)
    # The valid cases that a sample was taken from, and what it covers of each grid.
    sampled_from: int | None = None
    coverage: list[dict[str, Any]] = field(default_factory=list)
    # Some grid was too large to count: all figures but those of the sample itself are estimates.
    estimated: bool = False
    largest_elements: int = 0
    # Of all lines in order: equal digests mean equal plans.
    digest: str = ""

    @property
    def own_cases(self) -> int:
        """The cases that the config itself gave."""
        return self.cases - self.added - self.twins
