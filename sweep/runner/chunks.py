"""Cutting the plan into chunks of neighbouring cases, which are the unit of a lane's work and of resuming."""

import itertools
import zlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, Protocol, TypeVar

from sweep.devices.spec import DeviceSpec
from sweep.model.case import Case
from sweep.model.chunk_result import ChunkResult
from sweep.model.job import DeviceInfo, Job
from sweep.model.twins import paired
from sweep.model.verdict import RuleCounts, Verdict
from sweep.runner.further import Slice
from sweep.runner.orders import LaneSetup
from sweep.runner.outcome import Outcome
from sweep.runner.supervisor import Supervisor

CHUNK_ELEMENTS = 2**23
# The plan is sorted in stretches of this many cases, to keep memory flat.
WINDOW = 16_384
_USUAL_CASES, _MOST_CASES = 64, 256
# Compile time grows faster than the number of distinct operands in a graph, so limit those. About a hundred
# cases that share no operand have this many.
_MOST_OPERANDS = 384
# Keep the plan's order, unless sorting cuts the packs' operands to this share or less.
_WORTH_SORTING = 0.75

Item = TypeVar("Item")
# A case with its place in the plan.
Numbered = tuple[Case, int]


class Excuser(Protocol):
    """What the rules for known failures do for one device."""

    def run(self, jobs: Sequence[Job]) -> list[Outcome]: ...

    def excused(self, checked: Sequence[Any]) -> tuple[list[Any], RuleCounts]: ...


@dataclass(frozen=True)
class Chunk:
    index: int
    cases: list[Case]
    known: Callable[[Supervisor, DeviceInfo, LaneSetup], Excuser] | None = None
    # A device to run, in a fresh worker, in the place of the one with the same label.
    stand_in: DeviceSpec | None = None
    # The places of the cases in the plan, where the rows are kept.
    numbers: Sequence[int] = ()
    # The names of the layers that its cases came from, by their lines.
    layers: dict[str, str] = field(default_factory=dict)
    # The label of the one device that is to run it.
    only: str | None = None
    # Turns the rows into what is stored, which spares the parent that work.
    to_batch: Callable[[list[Verdict]], Any] | None = None
    # Which of its cases get further calls.
    further: Slice = field(default_factory=Slice)

    @property
    def cut(self) -> int:
        """A checksum of which cases it has."""
        return zlib.crc32(repr(list(self.numbers)).encode())

    def empty_result(self) -> ChunkResult:
        return ChunkResult(self.index, self.cut, len(self.cases))


class Chunker:
    """The cuts do not depend on the number of lanes, so a run can be resumed with any --jobs."""

    def __init__(self, total: int, devices: Sequence[DeviceSpec]) -> None:
        graph = max((spec.graph_size for spec in devices), default=1)
        self._compiles = graph > 1
        # A short plan gets short chunks, to keep every lane busy and to lose little to an interruption.
        self._size = min(max(total // 32, 1), max(min(total // _MOST_CASES, _MOST_CASES), _USUAL_CASES))
        if self._compiles:
            self._size = min(graph, max(total // 8, 8))

    def chunks(self, cases: Iterable[Case], numbers: Iterable[int]) -> Iterator[Chunk]:
        """`numbers` are the cases' places in the plan."""
        numbered = zip(cases, numbers, strict=False)
        if self._compiles:
            windows = iter(lambda: list(itertools.islice(numbered, WINDOW)), [])
            packs: Iterable[list[Numbered]] = itertools.chain.from_iterable(map(self._packs, windows))
        else:
            packs = batches(numbered, self._size, itemgetter(0))
        for index, pack in enumerate(packs):
            yield Chunk(index, [case for case, _ in pack], numbers=[number for _, number in pack])

    def _packs(self, window: list[Numbered]) -> list[list[Numbered]]:
        """A case and its twin stay together, and count as one."""
        pairs = list(paired(window, itemgetter(0)))
        orders = (pairs, sorted(pairs, key=_by_channels), sorted(pairs, key=_by_output))
        packings = [list(batches(one, self._size, _case_of, _MOST_OPERANDS, len)) for one in orders]
        as_planned, *as_sorted = counts = list(map(_count_operands, packings))
        best = counts.index(min(as_sorted)) if min(as_sorted) <= _WORTH_SORTING * as_planned else 0
        return [sorted(itertools.chain(*pack), key=itemgetter(1)) for pack in packings[best]]


def _case_of(pair: list[Numbered]) -> Case:
    return pair[0][0]


def _by_channels(pair: list[Numbered]) -> Any:
    """The output sorts before the kernel and the input, as a grid has far more shapes of output."""
    case = _case_of(pair)
    channels = (case.batch, case.in_channels, case.out_channels, case.groups)
    return case.dtype, case.fill, case.seed, case.op, channels, case.output_size, case.kernel, case.size


def _by_output(pair: list[Numbered]) -> Any:
    """In a shard or a sample, too few cases with the same channels have an output in common."""
    case = _case_of(pair)
    return case.dtype, case.fill, case.seed, case.op, case.shapes["grad_output"], _by_channels(pair)


def _count_operands(packs: list[list[list[Numbered]]]) -> int:
    return sum(len({one for pair in pack for one in _case_of(pair).operand_kinds}) for pack in packs)


def batches(
    items: Iterable[Item],
    size: int,
    case_of: Callable[[Item], Case],
    most_operands: int = 0,
    copies: Callable[[Item], int] = lambda _: 1,
) -> Iterator[list[Item]]:
    """Runs of at most `size` items whose cases fit in memory together."""
    batch: list[Item] = []
    operands: set[Hashable] = set()
    elements = 0
    for item in items:
        case = case_of(item)
        needed = case.elements * copies(item)
        full = len(batch) == size or len(operands) > most_operands
        if batch and (full or elements + needed > CHUNK_ELEMENTS):
            yield batch
            batch, operands, elements = [], set(), 0
        batch.append(item)
        elements += needed
        if most_operands:
            operands.update(case.operand_kinds)
    if batch:
        yield batch
