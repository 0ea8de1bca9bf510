"""The cases of a plan, kept in a few bytes each, since enumerating them again takes ten times as long."""

import pickle
import zlib
from collections.abc import Iterator
from itertools import chain
from operator import attrgetter
from typing import Any

from sweep.model.case import Case
from sweep.model.keys import KEYS

_BLOCK = 1024
# The chunker asks for every case's size.
_NAMES = (*KEYS, "elements")
_values_of = attrgetter(*_NAMES)


class Spool:
    def __init__(self) -> None:
        self._blocks: list[bytes] = []
        self._last: list[tuple[Any, ...]] = []

    def append(self, case: Case) -> None:
        self._last.append(_values_of(case))
        if len(self._last) == _BLOCK:
            columns = list(zip(*self._last, strict=True))
            self._blocks.append(zlib.compress(pickle.dumps(columns), 1))
            self._last = []

    def __iter__(self) -> Iterator[Case]:
        stored = (zip(*pickle.loads(zlib.decompress(block)), strict=True) for block in self._blocks)
        for values in chain(chain.from_iterable(stored), self._last):
            case = object.__new__(Case)
            object.__setattr__(case, "__dict__", dict(zip(_NAMES, values, strict=False)))
            yield case
