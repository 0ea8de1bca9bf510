"""Cutting the plan into chunks of neighbouring cases: the unit of a lane's work, and of resuming."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from sweep.devices.registry import load_class
from sweep.devices.spec import DeviceSpec
from sweep.model.case import Case
from sweep.model.known import Expectations, RuleCounts
from sweep.model.row import Blame, Row

CHUNK_ELEMENTS = 2**23
_UNPACKED_CASES = 64

Item = TypeVar("Item")


@dataclass(frozen=True)
class Chunk:
    index: int
    cases: list[Case]
    known: Expectations = field(default_factory=dict)
    # Runs in a fresh worker in the place of the device that has its label.
    stand_in: DeviceSpec | None = None
    # The places of the cases in the plan, where the rows are kept.
    numbers: Sequence[int] = ()


@dataclass
class ChunkResult:
    index: int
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


def cut(
    cases: Iterable[Case], numbers: Iterator[int], total: int, devices: Sequence[DeviceSpec]
) -> Iterator[Chunk]:
    """The cuts do not depend on the number of lanes, so a run can be resumed with any --jobs."""
    pack_size = max(load_class(spec.back_end).pack_size for spec in devices)
    # A short plan gets short chunks, to keep every lane busy and to lose little to an interruption.
    size = min(pack_size, max(total // 8, 8)) if pack_size > 1 else min(_UNPACKED_CASES, max(total // 32, 1))
    for index, some in enumerate(batches(cases, size, lambda case: case)):
        yield Chunk(index, some, numbers=list(itertools.islice(numbers, len(some))))


def batches(items: Iterable[Item], size: int, case_of: Callable[[Item], Case]) -> Iterator[list[Item]]:
    """Runs of at most `size` items whose cases fit in memory together."""
    batch: list[Item] = []
    elements = 0
    for item in items:
        if batch and (len(batch) == size or elements + case_of(item).elements > CHUNK_ELEMENTS):
            yield batch
            batch, elements = [], 0
        batch.append(item)
        elements += case_of(item).elements
    if batch:
        yield batch
