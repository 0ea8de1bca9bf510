"""Choosing the cases of one [[grid]] so that each brings many new pairs of values, and then new triples.

The method is AETG's greedy one: start from a tuple that is lacking, and give each other key the value that
completes the most lacking tuples with the values so far. Only values that some row of their part still
allows are on offer, so every case is valid.
"""

import itertools
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import Any

import numpy as np

from sweep.cases.sampling.coverage import Tuples, Values
from sweep.cases.sampling.parts import Space
from sweep.cases.stable_random import StableRandom
from sweep.model.case import Case
from sweep.model.job import Array

# Past this many cases chance does nearly as well, and is much quicker.
_MOST_CASES_FOR_TRIPLES = 5_000
# More than the triples that one value can complete.
_WORTH_OF_A_PAIR = 1_000


class Stage(IntEnum):
    PAIRS = 0
    TRIPLES = 1
    CHANCE = 2


class Covering:
    """Iterate for the cases. They may repeat once `stage` is CHANCE, but they end."""

    def __init__(self, spaces: Sequence[Space], rng: StableRandom, with_triples: bool = True) -> None:
        self._spaces = spaces
        self._rng = rng
        self._values = Values(spaces)
        self._pairs, self._triples = Tuples(self._values, 2), Tuples(self._values, 3)
        self._for_triples = 0 if with_triples else _MOST_CASES_FOR_TRIPLES
        turns = itertools.zip_longest(*(space.at_random(rng) for space in spaces))
        self._by_chance = ((index, rows) for turn in turns for index, rows in enumerate(turn) if rows)

    @property
    def stage(self) -> Stage:
        if self._pairs.lacking_with.any():
            return Stage.PAIRS
        goes_on = self._for_triples < _MOST_CASES_FOR_TRIPLES and self._triples.lacking_with.any()
        return Stage.TRIPLES if goes_on else Stage.CHANCE

    def __iter__(self) -> Iterator[Case]:
        return self

    def __next__(self) -> Case:
        if (stage := self.stage) is Stage.CHANCE:
            index, rows = next(self._by_chance)
        else:
            self._for_triples += stage is Stage.TRIPLES
            index, rows = self._build(self._pairs if stage is Stage.PAIRS else self._triples)
        parts = zip(self._values.codes[index], rows, strict=True)
        numbers = np.concatenate([codes[:, row] for codes, row in parts])
        for tuples in (self._pairs, self._triples):
            if tuples.lacking_with.any():
                tuples.meet(numbers)
        return self._spaces[index].case(rows)

    def report(self) -> dict[str, Any]:
        """How many tuples are met, of how many, and the keys with too many values to be counted."""
        return {
            name: {"met": one.total - one.count_lacking(), "of": one.total, "without": one.untracked}
            for name, one in (("pairs", self._pairs), ("triples", self._triples))
        }

    def _build(self, tuples: Tuples) -> tuple[int, list[int]]:
        target = self._lacking_tuple(tuples)
        index = self._rng.pick([n for n, possible in enumerate(tuples.possible) if possible[tuple(target)]])
        parts = self._values.codes[index]
        rows = [np.arange(codes.shape[1]) for codes in parts]
        gains = np.zeros(sum(self._values.widths.values()), np.int64)
        chosen: list[int] = []

        def choose(part: int, key: int, number: int) -> None:
            rows[part] = rows[part][parts[part][key, rows[part]] == number]
            if number < self._pairs.width:
                gains[: self._pairs.width] += _WORTH_OF_A_PAIR * self._pairs.lacking[number]
            if number < self._triples.width:
                gains[: self._triples.width] += self._triples.lacking[number, chosen].sum(axis=0)
                chosen.append(number)

        free = []
        for part, codes in enumerate(parts):
            for key, column in enumerate(codes):
                given = [number for number in target if self._values.same_key(number, column[0])]
                if given:
                    choose(part, key, given[0])
                else:
                    free.append((part, key))
        for part, key in self._rng.shuffled(free):
            on_offer = parts[part][key, rows[part]]
            choose(part, key, int(on_offer[self._any_largest(gains[on_offer])]))
        return index, [int(some[0]) for some in rows]

    def _lacking_tuple(self, tuples: Tuples) -> list[int]:
        """A tuple of the values that lack the most."""
        target = [self._any_largest(tuples.lacking_with)]
        while (rest := tuples.lacking[tuple(target)]).ndim:
            counts = rest.sum(axis=1) if rest.ndim == 2 else rest * (tuples.lacking_with + 1)
            if np.delete(counts, target).any():
                counts[target] = 0  # a longer tuple brings the shorter ones along
            target.append(self._any_largest(counts))
        return target

    def _any_largest(self, scores: Array) -> int:
        best = np.flatnonzero(scores == scores.max())
        return int(best[self._rng.below(len(best))])
