"""Which pairs and triples of values some valid case has, and which of those a sample still lacks."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from sweep.cases.operations import collapse
from sweep.cases.sampling.parts import Part, Space
from sweep.model.job import Array

# The keys with the fewest values are tracked, as far as this many values go.
_MOST_VALUES = {2: 3000, 3: 256}


class Values:
    """A number for each value of each key that varies, the op included. Narrow keys get the low ones."""

    def __init__(self, spaces: Sequence[Space]) -> None:
        by_key: dict[str, dict[Any, None]] = defaultdict(dict)
        columns = [[_columns(part, space) for part in space.parts] for space in spaces]
        for key, values in (column for space in columns for part in space for column in part):
            by_key[key].update(dict.fromkeys(values))
        self.widths = {key: len(by_key[key]) for key in sorted(by_key, key=lambda key: len(by_key[key]))}
        self.widths = {key: width for key, width in self.widths.items() if width > 1}
        named = ((key, value) for key in self.widths for value in by_key[key])
        numbers = {name: number for number, name in enumerate(named)}
        self._key_of = [key for key, _ in numbers]

        def encode(part: list[tuple[str, list[Any]]], rows: int) -> Array:
            codes = [[numbers[key, value] for value in values] for key, values in part if key in self.widths]
            return np.array(codes, np.int64).reshape(len(codes), rows)

        # For each space and part: the numbers by key and row.
        self.codes = [
            [encode(keys, len(part.rows)) for keys, part in zip(parts, space.parts, strict=True)]
            for parts, space in zip(columns, spaces, strict=True)
        ]

    def same_key(self, one: int, other: int) -> bool:
        return self._key_of[one] == self._key_of[other]


def _columns(part: Part, space: Space) -> list[tuple[str, list[Any]]]:
    columns = [("op", [space.grid.op] * len(part.rows))] if part is space.parts[0] else []
    for place, step in enumerate(part.steps):
        plain = {choice: collapse(choice) for choice in {row[place] for row in part.rows}}
        columns.append((step.alternatives.key, [plain[row[place]] for row in part.rows]))
    return columns


class Tuples:
    """The pairs or the triples. An array is indexed by the numbers of a tuple's values, in any order.

    A tuple that repeats a value stands for the shorter one, so the pairs include every single value.
    """

    def __init__(self, values: Values, order: int) -> None:
        self.order = order
        ends = dict(zip(values.widths, itertools.accumulate(values.widths.values()), strict=True))
        self.untracked = [key for key, end in ends.items() if end > _MOST_VALUES[order]]
        self.width = max((end for end in ends.values() if end <= _MOST_VALUES[order]), default=0)
        self.possible = [self._possible(parts) for parts in values.codes]
        self.lacking: Array = np.logical_or.reduce(self.possible)
        # For each value, how many entries of `lacking` start with it.
        self.lacking_with: Array = self.lacking.sum(axis=tuple(range(1, order)))
        self.total = self.count_lacking()

    def meet(self, numbers: Array) -> None:
        numbers = numbers[numbers < self.width]
        block = np.ix_(*[numbers] * self.order)
        self.lacking_with[numbers] -= self.lacking[block].sum(axis=tuple(range(1, self.order)))
        self.lacking[block] = False

    def count_lacking(self) -> int:
        ascending = np.triu(np.ones((self.width, self.width), bool), 1)
        if self.order == 3:
            ascending = ascending[:, :, None] & ascending
        return int(np.count_nonzero(self.lacking & ascending))

    def _possible(self, parts: Sequence[Array]) -> Array:
        """A tuple is possible when each part has a row with the tuple's share of that part."""
        shape = (self.width,) * self.order
        possible = np.ones(shape, bool)
        owner = np.full(self.width, -1)
        for index, codes in enumerate(parts):
            codes = codes[codes[:, 0] < self.width]
            if not len(codes):
                continue
            owner[codes] = index
            # Place 0 stands for any value of another part.
            places = np.zeros(self.width, np.int64)
            places[owner == index] = np.arange(1, np.count_nonzero(owner == index) + 1)
            seen = np.zeros((places.max() + 1,) * self.order, bool)
            columns = [np.zeros(codes.shape[1], np.int64), *places[codes]]
            for chosen in itertools.combinations_with_replacement(columns, self.order):
                seen[chosen] = True
            seen = np.logical_or.reduce(
                [seen.transpose(p) for p in itertools.permutations(range(self.order))]
            )
            possible &= seen[np.ix_(*[places] * self.order)]
        for axis in range(self.order):
            possible.swapaxes(0, axis)[owner < 0] = False
        return possible
