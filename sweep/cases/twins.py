"""Which of a plan's cases name no fill, and so get a twin on real-valued data."""

from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import replace

from sweep.cases.config import GridTable
from sweep.cases.grid import Alternatives, Grid
from sweep.model.case import Case
from sweep.model.line import why_invalid
from sweep.model.twins import BOTH_FILLS, WHOLE, twin_of


def with_twin(case: Case) -> list[Case]:
    """The case must name no fill. A quantized add, for one, takes only whole numbers."""
    twin = twin_of(case)
    return [case] if case.fill != WHOLE or (case.features and why_invalid(twin)) else [case, twin]


def with_fill_as_a_key(table: GridTable, names_read: set[str]) -> GridTable:
    """Where an expression reads `fill`, a twin may have other keys or be filtered out by itself."""
    read = names_read.union(
        *(one.names for one in table.keys.values()), table.where.names if table.where else ()
    )
    if "fill" not in read:
        return table
    return replace(table, keys={"fill": Alternatives("fill", table.origin, BOTH_FILLS), **table.keys})


class Twins:
    """They are added after sampling, so that each sampled convolution meets both kinds of data."""

    def __init__(self, grids: Sequence[Grid]) -> None:
        self._naming = [grid for grid in grids if grid.names_a_fill]
        self._silent = [grid for grid in grids if not grid.names_a_fill]
        # Of each listed case, whether it is to get one.
        self.listed: dict[Case, bool] = {}
        self.count = 0

    def added_to(self, cases: Iterable[Case], sample: Container[Case] | None) -> Iterator[Case]:
        for case in cases:
            yield case
            if self._is_silent(case):
                for twin in with_twin(case)[1:]:
                    if not (self._is_planned(twin) if sample is None else twin in sample):
                        self.count += 1
                        yield twin

    def _is_silent(self, case: Case) -> bool:
        """Asking the few grids that name a fill is quicker than asking all the others."""
        if case.fill != WHOLE or self.listed.get(case):
            return case.fill == WHOLE
        is_named = case in self.listed or any(case in grid for grid in self._naming)
        return not is_named or any(case in grid for grid in self._silent)

    def _is_planned(self, twin: Case) -> bool:
        return twin in self.listed or any(twin in grid for grid in self._naming)
