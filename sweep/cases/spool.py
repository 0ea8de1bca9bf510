"""The cases of a plan, kept in a few bytes each, since enumerating them again takes ten times as long."""

import pickle
import zlib
from collections.abc import Iterator
from operator import attrgetter

from sweep.model.case import Case
from sweep.model.keys import KEYS

_BLOCK = 4096
# The chunker asks for every case's size.
_NAMES = (*KEYS, "elements")
_values_of = attrgetter(*_NAMES)


class Spool:
    def __init__(self) -> None:
        self._blocks: list[bytes] = []
        self._last: list[Case] = []

    def append(self, case: Case) -> None:
        self._last.append(case)
        if len(self._last) == _BLOCK:
            columns = list(zip(*map(_values_of, self._last), strict=True))
            self._blocks.append(zlib.compress(pickle.dumps(columns), 1))
            self._last = []

    def __iter__(self) -> Iterator[Case]:
        for block in self._blocks:
            for values in zip(*pickle.loads(zlib.decompress(block)), strict=True):
                case = object.__new__(Case)
                vars(case).update(zip(_NAMES, values, strict=False))
                yield case
        yield from self._last
