"""One machine's part of a plan."""

import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from sweep.model.errors import BadInput

# Neighbours share operands and compiled graphs, but one long stretch could hold all the slow cases.
_LONGEST_STRETCH = 128

Item = TypeVar("Item")


@dataclass(frozen=True)
class Shard:
    """The plan is dealt out in stretches, so that the shards differ by at most one case."""

    index: int = 1
    of: int = 1

    @classmethod
    def parse(cls, text: object) -> "Shard":
        match = re.fullmatch(r" *([0-9]{1,6}) */ *([0-9]{1,6}) *", text) if isinstance(text, str) else None
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise BadInput("write I/N with I from 1 to N, as in 2/4")
        return cls(int(match[1]), int(match[2]))

    def __str__(self) -> str:
        return f"{self.index}/{self.of}"

    def size(self, total: int) -> int:
        return total // self.of + (self.index <= total % self.of)

    def numbers(self, total: int) -> Iterator[int]:
        """The places of its cases in the plan."""
        return itertools.chain.from_iterable(self.stretches(total))

    def stretches(self, total: int) -> Iterator[range]:
        sizes = [Shard(index, self.of).size(total) for index in range(1, self.of + 1)]
        rounds, start = -(-sizes[0] // _LONGEST_STRETCH), 0
        for turn in range(rounds):
            for index, size in enumerate(sizes, 1):
                length = size * (turn + 1) // rounds - size * turn // rounds
                if index == self.index:
                    yield range(start, start + length)
                start += length

    def take(self, cases: Iterable[Item], total: int) -> Iterator[Item]:
        numbered = enumerate(cases)
        for wanted in self.numbers(total):
            yield next(case for number, case in numbered if number == wanted)
