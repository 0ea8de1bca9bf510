"""Choosing some of the cases, the same ones on every machine."""

import hashlib
import heapq
import random
from collections.abc import Callable, Iterable, Sequence

from sweep.cases.grid import Grid
from sweep.model.case import Case

# Draws in a row that bring nothing new before a grid counts as exhausted.
_PATIENCE = 20_000


def sample_all(cases: Iterable[Case], size: int, seed: int) -> list[Case]:
    """A uniform sample, in the order given. A larger sample with the same seed holds the smaller one."""

    def lot(numbered: tuple[int, Case]) -> bytes:
        return hashlib.sha256(f"{seed} {numbered[1].line}".encode()).digest()

    return [case for _, case in sorted(heapq.nsmallest(size, enumerate(cases), key=lot))]


def sample_by_drawing(
    grids: Sequence[Grid], size: int, seed: int, admit: Callable[[Case, Grid], bool]
) -> list[Case]:
    """For grids too large to enumerate: draw each key at random, from each grid in turn."""
    generator = random.Random(seed)
    chosen: dict[Case, None] = {}
    open_grids = list(grids)
    while open_grids and len(chosen) < size:
        for grid in open_grids[: size - len(chosen)]:
            for _ in range(_PATIENCE):
                case, _ = grid.draw(generator)
                if case is not None and case not in chosen and admit(case, grid):
                    chosen[case] = None
                    break
            else:
                open_grids.remove(grid)
    return sorted(chosen, key=lambda case: (case.op, case.dtype, case.fill, *case.shapes.values()))
