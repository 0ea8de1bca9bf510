"""A grid as a product of parts that no expression, filter or rule of validity ties to each other.

The channels are usually one part, the geometry another and the dtype a third. Any valid values of one go
with any valid values of the rest, so a grid of 10^15 combinations is known once its parts are.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from math import prod
from typing import Any

from sweep.cases.expression import GRID_NAMES, Expression, Keys
from sweep.cases.grid import Chosen, Grid, GridStep, draw, estimate_size, walk
from sweep.cases.stable_random import StableRandom
from sweep.model.case import Case
from sweep.model.keys import AUTO_PADDINGS, AXIS_KEYS, PADDING_WORDS, RANKS, columns_of
from sweep.model.line import DEPLOYMENT_KEYS, tied_columns, why_invalid
from sweep.model.steps import BORDERS

MAX_COMBINATIONS = 20_000_000
# A part with more combinations is searched, not listed.
MOST_LISTED = 100_000
# What a part may cost that a narrow --where leaves little of.
_MOST_LISTED_IN_VAIN, _DRAWS_IN_VAIN, _LEAST_ASKED = 5_000, 1_500, 300
_PLAIN_NAMES = {name for name in GRID_NAMES if not name.startswith("padding")}
_LEAST_DRAWN = 5_000
_DRAWS_FOR_A_ROW, _ROWS_FOR_A_CASE = 10, 10
_TRIES_FOR_A_PAIR = 30
_TRIES_IN_ALL = 40_000
_MOST_PAIRED_CHOICES = 1_000

# The outcome of a combination is one of these, or the reason why it is invalid.
KEPT, FILTERED = "kept", "filtered"

Combination = tuple[Chosen, ...]


class Part:
    def __init__(
        self, grid: Grid, columns: set[str], filters: Iterable[Expression], asked: Sequence[Expression]
    ) -> None:
        """`asked` are the filters that come from --where, which may leave next to nothing."""
        self._grid = grid
        self._filters = list(filters)
        self.steps = [step for step in grid.steps if not step.is_constant and step.columns[0] in columns]
        # The other parts' keys hold values that are valid together.
        self._keys = Case.of(op=grid.op, size=1, kernel=1).flat()
        self._keys |= {column: value for column, value in constants_of(grid).items() if column in columns}
        # The valid combinations: all of them if `whole`.
        self.rows: list[Combination] = []
        self.whole = False
        # How many combinations have each outcome: estimates unless `whole`.
        self.outcomes: Counter[str] = Counter()
        self.size = estimate_size(self.steps, self._keys)
        # The combinations that the steps no longer offer.
        self._ruled_out = 0
        self.is_asked = any(one in asked for one in self._filters)
        if self.is_asked and self.size > _MOST_LISTED_IN_VAIN:
            self._narrow_the_steps([one for one in self._filters if one in asked])

    def _narrow_the_steps(self, filters: Sequence[Expression]) -> None:
        """A condition on plain keys goes to the step that sets the last of them, to waste no draw."""
        rank, own = RANKS[self._grid.op], defaultdict(list)
        for one in (one for one in filters if one.names <= _PLAIN_NAMES):
            if reading := [step for step in self.steps if _columns_read(one, rank) & {*step.columns}]:
                own[reading[-1]].append(one)
        self.steps = [
            GridStep(one.alternatives, one.columns, rank, own[one]) if own[one] else one for one in self.steps
        ]
        before, self.size = self.size, estimate_size(self.steps, self._keys)
        self._ruled_out = max(before - self.size, 1) if any(own.values()) else 0

    def survey(self, wanted: int, rng: StableRandom, own_share: int) -> None:
        """`own_share` is how many rows it needs, given those of the other parts."""
        if self.size <= (_MOST_LISTED_IN_VAIN if self.is_asked else max(MOST_LISTED, 2 * wanted)):
            self.list_all(_MOST_LISTED_IN_VAIN * 2 if self.is_asked else MAX_COMBINATIONS)
        if not self.whole:
            self._draw_rows(max(_LEAST_ASKED, own_share) if self.is_asked else max(_LEAST_DRAWN, wanted), rng)
            self._seek_missing_pairs(rng)

    def glance(self, limit: int, rng: StableRandom) -> None:
        """For a grid that gives so few cases that its pairs cannot be covered anyway."""
        if self.size <= _MOST_LISTED_IN_VAIN:
            self.list_all(_MOST_LISTED_IN_VAIN * 2)
        if not self.whole:
            self._draw_rows(_ROWS_FOR_A_CASE * limit, rng)

    def list_all(self, most: int) -> int:
        """It changes nothing if there are over `most` combinations. Returns how many it went through."""
        rows, outcomes, count = [], +Counter({FILTERED: self._ruled_out}), 0
        for count, keys in enumerate(walk(self.steps, dict(self._keys)), 1):
            if count > most:
                return most
            if keys:
                outcomes[outcome := self._outcome(keys)] += 1
                if outcome == KEPT:
                    rows.append(self._combination(keys))
        self.rows, self.outcomes, self.whole = rows, outcomes, True
        return count

    def keys_of(self, row: Combination) -> Iterator[tuple[str, Any]]:
        for step, choice in zip(self.steps, row, strict=True):
            yield from zip(step.columns, choice, strict=True)

    def _combination(self, keys: Keys) -> Combination:
        return tuple(step.chosen(keys) for step in self.steps)

    def _outcome(self, keys: Keys) -> str:
        case = self._grid.case(keys)
        if reason := why_invalid(case):
            return reason
        flat = case.flat() if self._filters else {}
        return KEPT if all(condition.holds(flat) for condition in self._filters) else FILTERED

    def _draw_rows(self, wanted: int, rng: StableRandom) -> None:
        rows: dict[Combination, None] = {}
        keys, draws, self.outcomes = dict(self._keys), 0, Counter()
        while len(rows) < wanted and draws < _DRAWS_FOR_A_ROW * wanted:
            if self.is_asked and draws > _DRAWS_IN_VAIN + _DRAWS_FOR_A_ROW * len(rows):
                break
            draws += 1
            if odds := draw(self.steps, keys, rng):
                self.outcomes[outcome := self._outcome(keys)] += odds
                if outcome == KEPT:
                    rows[self._combination(keys)] = None
        self.rows = list(rows)
        self.outcomes = Counter({name: max(1, total // draws) for name, total in self.outcomes.items()})
        self.outcomes += Counter({FILTERED: self._ruled_out})

    def _seek_missing_pairs(self, rng: StableRandom) -> None:
        """Draws miss rare pairs, but those lie one change away from some row, or from one found this way."""
        # For a step's value and another step: that one's values which need no search with it.
        settled: dict[tuple[int, Chosen, int], set[Chosen]] = defaultdict(set)
        tries: Counter[tuple[int, Chosen, int, Chosen]] = Counter()
        kept, budget = set(self.steps), _DRAWS_IN_VAIN if self.is_asked else _TRIES_IN_ALL

        def settle(row: Combination) -> bool:
            pairs = itertools.permutations(enumerate(row), 2)
            new = [(settled[i, a, j], b) for (i, a), (j, b) in pairs if b not in settled[i, a, j]]
            for values, value in new:
                values.add(value)
            return bool(new)

        for row in self.rows:
            settle(row)
        for row in self.rows:  # it grows on the way
            keys = self._keys | dict(self.keys_of(row))
            offered = {i: step.choices(keys) for i, step in enumerate(self.steps)}
            offered = {i: values for i, values in offered.items() if len(values) <= _MOST_PAIRED_CHOICES}
            for i, j in itertools.permutations(offered, 2):
                done = settled[i, row[i], j]
                if done.issuperset(offered[j]):
                    continue
                for value in offered[j]:
                    if value in done or tries[i, row[i], j, value] == _TRIES_FOR_A_PAIR:
                        continue
                    if not (budget := budget - 1):
                        return
                    tries[i, row[i], j, value] += 1
                    changed = keys | dict(zip(self.steps[j].columns, value, strict=True))
                    valid = draw(self.steps, changed, rng, kept) and self._outcome(changed) == KEPT
                    if valid and settle(found := self._combination(changed)):
                        self.rows.append(found)


def constants_of(grid: Grid) -> dict[str, Any]:
    pairs = (zip(step.columns, step.choices({})[0], strict=True) for step in grid.steps if step.is_constant)
    return {"op": grid.op, **dict(itertools.chain.from_iterable(pairs))}


def split(grid: Grid, filters: Sequence[Expression]) -> list[Part]:
    rank = RANKS[grid.op]
    asked = [side for one in filters for side in one.conjuncts()]
    filters = [*(grid.where.conjuncts() if grid.where else ()), *asked]
    reads = {condition: _columns_read(condition, rank) for condition in filters}
    ties: list[Iterable[str]] = [*tied_columns(rank), *reads.values()]
    # The rules that tie these keys are all about fused, quantized and sampled cases.
    if grid.asks_for_deployment:
        ties.append(DEPLOYMENT_KEYS)
    for step in grid.steps:
        if any(word in step.alternatives.items for word in PADDING_WORDS):
            ties.append(columns_of("padding", rank))
        words = step.alternatives.possible_words
        # An expression can give these words too. `pad` takes no word for the padding. A border limits it.
        if words & {*AUTO_PADDINGS, *BORDERS} or ("pad" in words and _has_padding_words(grid)):
            ties.append([*columns_of("padding", rank), *step.columns])
        ties += [[column] for column in step.columns] if step.is_constant else [[*step.columns, *step.reads]]
    groups: list[set[str]] = []
    for tie in ties:
        joined = set(tie) - {"op"}
        joined = joined.union(*(group for group in groups if group & joined))
        groups = [group for group in groups if not group & joined] + ([joined] if joined else [])
    # A filter on the op alone goes with the first part.
    owner = {one: next((group for group in groups if group & reads[one]), groups[0]) for one in filters}
    return [Part(grid, group, (one for one in filters if owner[one] is group), asked) for group in groups]


def _has_padding_words(grid: Grid) -> bool:
    return any(step.alternatives.possible_words & {*PADDING_WORDS} for step in grid.steps)


def _columns_read(condition: Expression, rank: int) -> set[str]:
    names = {"padding" if name == "padding_mode" else name for name in condition.names}
    if any(name.startswith("output_size") for name in names):
        names.update(AXIS_KEYS)
    return {column for name in names for column in columns_of(name, rank)}


class Space:
    """A case is one row of each part."""

    def __init__(
        self,
        grid: Grid,
        filters: Sequence[Expression],
        wanted: int,
        rng: StableRandom,
        limit: int | None = None,
    ) -> None:
        self.grid = grid
        self._constants = constants_of(grid)
        self.parts = split(grid, filters)
        for part in (
            sorted(self.parts, key=lambda part: (not part.is_asked, part.size)) if filters else self.parts
        ):
            if filters and any(other.whole and not other.rows for other in self.parts):
                part.outcomes[KEPT], part.whole = max(part.size, 1), True  # it can change nothing
            elif limit:
                part.glance(limit, rng)
            else:
                others = prod(
                    max(len(one.rows) or one.size // 10, 1) for one in self.parts if one is not part
                )
                part.survey(wanted, rng, -(-wanted // others))

    def search(self, wanted: int, most: int) -> int:
        """Draws miss the few cases that a narrow filter leaves. Returns how many it went through."""
        spent = 0
        for part in sorted(self.parts, key=lambda part: len(part.rows)):
            short = self.found < wanted and (self.found or not part.rows)
            limit = most - spent if part.is_asked else MAX_COMBINATIONS
            if short and not part.whole and part.size < limit:
                spent += part.list_all(limit) * part.is_asked
        return spent

    @property
    def found(self) -> int:
        return prod(len(part.rows) for part in self.parts)

    @property
    def whole(self) -> bool:
        return all(part.whole for part in self.parts)

    def outcomes(self) -> Counter[str]:
        """How many of the grid's combinations are kept, filtered, and invalid for each reason."""
        counts = Counter({KEPT: 1})
        for part in self.parts:
            before, counts = counts, Counter()
            for first, many in before.items():
                for second, more in part.outcomes.items():
                    # The first reason stands, and a reason outranks a filter.
                    stands = first not in (KEPT, FILTERED) or second == KEPT
                    counts[first if stands else second] += many * more
        return counts

    def case(self, rows: Sequence[int]) -> Case:
        keys = dict(self._constants)
        for part, row in zip(self.parts, rows, strict=True):
            keys.update(part.keys_of(part.rows[row]))
        return self.grid.case(keys)

    def at_random(self, rng: StableRandom) -> Iterator[list[int]]:
        """Every case once, as its rows."""
        for number in rng.each_below(self.found):
            rows = []
            for part in self.parts:
                number, row = divmod(number, len(part.rows))
                rows.append(row)
            yield rows
