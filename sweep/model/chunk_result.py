"""What a lane hands back for one chunk of cases."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from sweep.model.verdict import Blame, RanAfter, RuleCounts, Verdict


@dataclass
class ChunkResult:
    index: int
    cut: int
    cases: int
    rows: list[Verdict] = field(default_factory=list)
    blames: list[Blame] = field(default_factory=list)
    rule_counts: RuleCounts = field(default_factory=RuleCounts)
    ran_after: list[RanAfter] = field(default_factory=list)
    # How many workers of each device SIGKILL ended.
    kills: Counter[str] = field(default_factory=Counter)
    # Devices that have shown that they work.
    answered: set[str] = field(default_factory=set)
    # Devices that were given up, with the reason. Their rows are missing from some or all cases.
    lost: dict[str, str] = field(default_factory=dict)
    # From `Chunk.to_batch`. With one, `rows` has only the first that failed.
    batch: Any = None
    # It ended at a failure, before its last case.
    cut_short: bool = False

    @property
    def is_whole(self) -> bool:
        return not self.lost and not self.cut_short

    @property
    def has_failed(self) -> bool:
        return bool(self.blames) or any(row.failed for row in self.rows)

    def add(self, part: "ChunkResult") -> None:
        self.rows += part.rows
        self.blames += part.blames
        self.rule_counts += part.rule_counts
        self.ran_after += part.ran_after
        self.kills += part.kills
        self.answered |= part.answered
        self.lost = self.lost | part.lost
        self.cut_short |= part.cut_short

    @classmethod
    def joined(cls, parts: Sequence["ChunkResult"], labels: Sequence[str]) -> "ChunkResult":
        """One chunk's results from several lanes, as one lane with all their devices would give them."""
        whole, *others = parts
        for part in others:
            whole.add(part)
        if others:
            whole.rows.sort(key=lambda row: (row.case_number, labels.index(row.device)))
        return whole
