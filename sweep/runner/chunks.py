"""A chunk of neighbouring cases: the unit of a lane's work, and of resuming."""

import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from sweep.devices.spec import DeviceSpec
from sweep.model.case import Case
from sweep.model.known import Expectations, RuleCounts
from sweep.model.row import Blame, Row

CHUNK_ELEMENTS = 2**23


@dataclass(frozen=True)
class Chunk:
    index: int
    cases: list[Case]
    known: Expectations = field(default_factory=dict)
    # Runs in a fresh worker in the place of the device that has its label.
    stand_in: DeviceSpec | None = None
    # The places of the cases in the plan, where the rows are kept.
    numbers: Sequence[int] = ()
    # The label of the one device that is to run it.
    only: str | None = None

    @property
    def cut(self) -> int:
        """A checksum of which cases it has."""
        return zlib.crc32(repr(list(self.numbers)).encode())


@dataclass
class ChunkResult:
    index: int
    cut: int
    cases: int
    rows: list[Row] = field(default_factory=list)
    blames: list[Blame] = field(default_factory=list)
    rule_counts: RuleCounts = field(default_factory=RuleCounts)
    # How many workers of each device SIGKILL ended.
    kills: Counter[str] = field(default_factory=Counter)
    # Devices that have shown that they work.
    answered: set[str] = field(default_factory=set)
    # Devices that were given up, with the reason. Their rows are missing from some or all cases.
    lost: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, chunk: Chunk) -> "ChunkResult":
        return cls(chunk.index, chunk.cut, len(chunk.cases))

    @classmethod
    def joined(cls, parts: Sequence["ChunkResult"], labels: Sequence[str]) -> "ChunkResult":
        """Of one chunk on the devices of several lanes, as one lane with them all would give it."""
        whole, *others = parts
        for part in others:
            whole.rows += part.rows
            whole.blames += part.blames
            whole.rule_counts += part.rule_counts
            whole.kills += part.kills
            whole.answered |= part.answered
            whole.lost = whole.lost | part.lost
        if others:
            whole.rows.sort(key=lambda row: (row.case_number, labels.index(row.device)))
        return whole
