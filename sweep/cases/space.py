"""The valid cases of a grid, without enumerating them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from math import prod

from sweep.cases.dice import Dice
from sweep.cases.expression import Expression
from sweep.cases.grid import Grid
from sweep.cases.parts import FILTERED, KEPT, MAX_COMBINATIONS, constants_of, split
from sweep.model.case import Case


class Space:
    """A case is one row of each part."""

    def __init__(self, grid: Grid, filters: Sequence[Expression], wanted: int, dice: Dice) -> None:
        self.grid = grid
        self._constants = constants_of(grid)
        self.parts = split(grid, filters)
        for part in self.parts:
            part.survey(wanted, dice)
        for part in sorted(self.parts, key=lambda part: len(part.rows)):
            # Draws miss the few cases that a narrow filter leaves.
            short = self.found < wanted and (self.found or not part.rows)
            if short and not part.whole and part.size <= MAX_COMBINATIONS:
                part.list_all()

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

    def at_random(self, dice: Dice) -> Iterator[list[int]]:
        """Every case once, as its rows."""
        for number in dice.each_below(self.found):
            rows = []
            for part in self.parts:
                number, row = divmod(number, len(part.rows))
                rows.append(row)
            yield rows
