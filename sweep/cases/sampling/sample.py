"""Choosing some of a config's cases, the same ones on every machine."""

import hashlib
import heapq
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from sweep.cases.config import GridTable
from sweep.cases.expression import Expression
from sweep.cases.grid import SLOWEST_FIRST, Grid
from sweep.cases.sampling.covering import Covering, Stage
from sweep.cases.sampling.parts import Space
from sweep.cases.stable_random import StableRandom
from sweep.model.case import Case

# Whether a device takes a case. None lets every case in.
Admission = Callable[[Case], bool] | None
# A grid is left once this many of its cases in a row were declined.
_PATIENCE = 300
# How many combinations are gone through in all, for the few that meet a --where.
_MOST_SEARCHED = 200_000


@dataclass
class Sample:
    cases: list[Case] = field(default_factory=list)
    # Of the grids' combinations, as `Space.outcomes`; estimates unless `whole`.
    outcomes: Counter[str] = field(default_factory=Counter)
    whole: bool = True
    declined: int = 0
    # Those that have a valid case, whether or not one is taken.
    grids: set[Grid] = field(default_factory=set)
    # For each grid: its name, its cases and what they cover.
    coverage: list[dict[str, Any]] = field(default_factory=list)


@dataclass
class _Source:
    name: str
    share: float
    cases: Iterator[Case]
    taken: list[Case] = field(default_factory=list)
    declined_in_a_row: int = 0
    limit: int | None = None

    @property
    def turn(self) -> tuple[bool, float]:
        """No grid goes on to triples while another lacks a pair."""
        can_wait = isinstance(self.cases, Covering) and self.cases.stage is not Stage.PAIRS
        return can_wait, len(self.taken) / self.share


def take_sample(
    listed: Sequence[Case],
    tables: Sequence[tuple[GridTable, Sequence[Grid]]],
    filters: Sequence[Expression],
    size: int,
    seed: int,
    admits: Admission = None,
) -> Sample:
    """The listed cases take turns with the grids, as one more of them."""
    sample = Sample()
    lots = sorted(listed, key=lambda case: hashlib.sha256(f"{seed} {case.line}".encode()).digest())
    sources, to_search = [_Source("", 1, iter(lots))], _MOST_SEARCHED
    for number, (table, grids) in enumerate(tables, 1):
        rng = StableRandom(f"{seed} {number}")
        spaces = [Space(grid, filters, size, rng, table.limit) for grid in grids]
        for space in spaces:
            to_search -= space.search(min(size, table.limit or size), to_search)
            sample.outcomes += space.outcomes()
            sample.whole &= space.whole
        if spaces := [space for space in spaces if space.found]:
            sample.grids.update(space.grid for space in spaces)
            # A declined case would count as covering its values, so the triples are not worth their time.
            cases = Covering(spaces, rng, with_triples=not (admits or table.limit))
            sources.append(_Source(table.name or f"grid {number}", table.share, cases, limit=table.limit))
    sample.declined = _take_turns(sources, size, admits)

    chosen = set(sources[0].taken)
    sample.cases = [case for case in listed if case in chosen]
    for source in sources:
        if isinstance(source.cases, Covering):
            sample.cases += sorted(source.taken, key=_neighbours_together)
            covered = {"grid": source.name, "cases": len(source.taken), **source.cases.report()}
            sample.coverage += [] if sample.declined or source.limit else [covered]
    return sample


def _take_turns(sources: Sequence[_Source], size: int, admits: Admission) -> int:
    """Returns how many cases were declined."""
    seen: set[Case] = set()
    declined = 0
    queue = sorted((source.turn, number) for number, source in enumerate(sources))
    while queue and len(seen) - declined < size:
        _, number = heapq.heappop(queue)
        source = sources[number]
        is_hopeless = source.declined_in_a_row >= _PATIENCE and isinstance(source.cases, Covering)
        if is_hopeless or len(source.taken) == source.limit or (case := next(source.cases, None)) is None:
            continue
        if case not in seen:
            seen.add(case)
            if not admits or admits(case):
                source.taken.append(case)
                source.declined_in_a_row = 0
            else:
                declined += 1
                source.declined_in_a_row += 1
        heapq.heappush(queue, (source.turn, number))
    return declined


def _neighbours_together(case: Case) -> list[Any]:
    keys = (case.pads if key == "padding" else case.numbers(key) for key in SLOWEST_FIRST)
    return [case.op, *keys, case.padding_mode]
