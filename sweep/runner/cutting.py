"""Cutting the plan into chunks, in an order that packs well."""

import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from sweep.devices.spec import DeviceSpec
from sweep.model.case import Case
from sweep.runner.chunks import CHUNK_ELEMENTS, Chunk

# So many cases are put in order at a time.
WINDOW = 16_384
_USUAL_CASES, _MOST_CASES = 64, 256
# A graph's compile time follows its distinct operands, and grows faster than they do. These are the
# operands of about a hundred cases that have none in common.
_MOST_OPERANDS = 384
# The plan's own order stands unless sorting leaves the packs at most this share of their operands.
_WORTH_SORTING = 0.75

Item = TypeVar("Item")


class Cutter:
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
            packs: Iterable[list[tuple[Case, int]]] = itertools.chain.from_iterable(map(self._packs, windows))
        else:
            packs = batches(numbered, self._size, _case_of)
        for index, pack in enumerate(packs):
            yield Chunk(index, [case for case, _ in pack], numbers=[number for _, number in pack])

    def _packs(self, window: list[tuple[Case, int]]) -> list[list[tuple[Case, int]]]:
        orders = (window, sorted(window, key=lambda item: _sharers_together(item[0])))
        as_planned, as_sorted = (list(batches(one, self._size, _case_of, _MOST_OPERANDS)) for one in orders)
        before, after = (
            sum(len({one for case, _ in pack for one in case.operand_kinds}) for pack in packs)
            for packs in (as_planned, as_sorted)
        )
        packs = as_sorted if after <= _WORTH_SORTING * before else as_planned
        return [sorted(pack, key=lambda item: item[1]) for pack in packs]


def _case_of(item: tuple[Case, int]) -> Case:
    return item[0]


def _sharers_together(case: Case) -> tuple[Any, ...]:
    """The output comes before the kernel and the input, as a grid has far more shapes of it."""
    channels = (case.batch, case.in_channels, case.out_channels, case.groups)
    return case.dtype, case.fill, case.seed, case.op, channels, case.output_size, case.kernel, case.size


def batches(
    items: Iterable[Item], size: int, case_of: Callable[[Item], Case], most_operands: int = 0
) -> Iterator[list[Item]]:
    """Runs of at most `size` items whose cases fit in memory together."""
    batch: list[Item] = []
    operands: set[Hashable] = set()
    elements = 0
    for item in items:
        case = case_of(item)
        full = len(batch) == size or len(operands) > most_operands
        if batch and (full or elements + case.elements > CHUNK_ELEMENTS):
            yield batch
            batch, operands, elements = [], set(), 0
        batch.append(item)
        elements += case.elements
        if most_operands:
            operands.update(case.operand_kinds)
    if batch:
        yield batch
