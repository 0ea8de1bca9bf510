"""Random choices that are the same on every machine."""

import random
from collections.abc import Iterator, Sequence
from typing import TypeVar

Item = TypeVar("Item")
_BITS = 53


class StableRandom:
    """Built on `random()` alone, the only method that Python promises to keep from release to release."""

    def __init__(self, seed: str) -> None:
        self._random = random.Random(seed).random

    def below(self, count: int) -> int:
        number = 0
        for _ in range(count.bit_length() // (_BITS // 2) + 1):
            number = number << _BITS | int(self._random() * 2**_BITS)
        return number % count

    def fraction(self) -> float:
        return self._random()

    def chance(self, odds: float) -> bool:
        return self._random() < odds

    def pick(self, items: Sequence[Item]) -> Item:
        return items[int(self._random() * len(items))]

    def shuffled(self, items: Sequence[Item]) -> list[Item]:
        return sorted(items, key=lambda _: self._random())

    def each_below(self, count: int) -> Iterator[int]:
        """Every number once, in random order: Fisher and Yates's shuffle, holding only what has moved."""
        moved: dict[int, int] = {}
        for last in reversed(range(count)):
            place = self.below(last + 1)
            yield moved.get(place, place)
            moved[place] = moved.pop(last, last)
