"""The kinds of value that a key of a case can have: how each is read, printed, stored and made simpler."""

import itertools
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, TypeGuard

from sweep.model.errors import BadInput, quote, suggest

Shape = tuple[int, ...]

AXES = ("d", "h", "w")
NONE = "none"
MAX_INTEGER = 2**63 - 1
# A step of 2**60 float64 elements is more bytes than 64 bits can count.
_AXIS_BITS = 60
# The shrinker tries every smaller number up to this one, since a bug at 17 channels may spare 18 to 32.
_ALL_BELOW = 72
_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")
_PER_AXIS = re.compile(r"-?[0-9]{1,18}([xX\N{MULTIPLICATION SIGN}]-?[0-9]{1,18})+")


@dataclass(frozen=True)
class Kind(ABC):
    column_type: ClassVar[type]
    # The values that are words, simplest first.
    words: tuple[Any, ...] = ()
    # The values that `explain` tries around a failure. One that stands twice is tried twice as often.
    usual: tuple[Any, ...] = ()

    @abstractmethod
    def read(self, name: str, written: object) -> Any:
        """One value from text or from a number, or BadInput."""

    def text(self, value: Any) -> str:
        return str(value).lower()

    def problem(self, name: str, value: Any, rank: int) -> str | None:
        """Why a value that could be read is invalid."""
        return None

    def simpler(self, value: Any, default: Any) -> Sequence[Any]:
        """The values that the shrinker tries in its place, simplest first."""
        return self.words[: self.words.index(value)]

    def complexity(self, value: Any, default: Any) -> tuple[int, int]:
        """How many special things the value asks of a kernel, and how large it is."""
        return value != default, self.words.index(value)


@dataclass(frozen=True)
class Choice(Kind):
    column_type = str
    # Words that a line may hold, but that a grid cannot ask for.
    reserved: tuple[str, ...] = ()

    def read(self, name: str, written: object) -> Any:
        if written not in self.words:
            raise BadInput(f"{quote(written)} is no {name}; {suggest(written, self.words)}")
        return written


@dataclass(frozen=True)
class Chain(Kind):
    """Some of `words` in any order, joined by `+`."""

    column_type = str

    def read(self, name: str, written: object) -> Any:
        links = links_of(re.sub(r"\s", "", str(written)))
        for link in links:
            if link not in self.words:
                cure = f"{suggest(link, [*self.words, NONE])}, and join several with +"
                raise BadInput(f"{quote(link)} is no step of {name}; {cure}")
            if links.count(link) > 1:
                raise BadInput(f"{quote(written)} has {link} twice; {name} takes each step once")
        return chain_of(links)

    def simpler(self, value: Any, default: Any) -> Sequence[Any]:
        links = links_of(value)
        return [chain_of(some) for n in range(len(links)) for some in itertools.combinations(links, n)]

    def complexity(self, value: Any, default: Any) -> tuple[int, int]:
        return len(links_of(value)), 0


def links_of(chain: str) -> tuple[str, ...]:
    return () if chain == NONE else tuple(chain.split("+"))


def chain_of(links: Sequence[str]) -> str:
    return "+".join(links) or NONE


@dataclass(frozen=True)
class Flag(Kind):
    column_type = bool
    words: tuple[Any, ...] = (False, True)

    def read(self, name: str, written: object) -> Any:
        flag = {"true": True, "false": False, "1": True, "0": False}.get(str(written).lower())
        if flag is None:
            raise BadInput(f"{quote(written)} is no value for {name}; use true or false")
        return flag


@dataclass(frozen=True)
class Count(Kind):
    column_type = int
    least: int = 1
    # Whether kernels work through it in blocks, so that rules should try its remainders.
    in_blocks: bool = False

    def read(self, name: str, written: object) -> Any:
        if (number := _whole_number(written)) is None:
            raise BadInput(f"{quote(written)} is no value for {name}; use a whole number below 2**63")
        return number

    def problem(self, name: str, value: Any, rank: int) -> str | None:
        return f"{name} must be at least {self.least}" if value < self.least else None

    def simpler(self, value: Any, default: Any) -> Sequence[Any]:
        if value < default <= 0:
            return [-number for number in numbers_below(-value, -default)]
        return numbers_below(value, default) or [default]

    def complexity(self, value: Any, default: Any) -> tuple[int, int]:
        return 0, abs(value - default)


@dataclass(frozen=True)
class PerAxis(Kind):
    """A number for each axis, or one of `words` for all axes together."""

    column_type = int
    least: int = 1
    in_blocks: bool = False
    may_be_negative: bool = False

    def read(self, name: str, written: object) -> Any:
        """A lone number stays one, as only the case knows how many axes there are."""
        if written in self.words:
            return written
        if (number := _whole_number(written)) is not None:
            return number
        axes = split_axes(written) if isinstance(written, str) else written
        if isinstance(axes, list | tuple) and axes and all(map(_is_whole, axes)):
            return tuple(axes)
        words = f", or {' or '.join(self.words)}" if self.words else ""
        cure = f"use a whole number, or one for each axis as in 5x3{words}"
        raise BadInput(f"{quote(written)} is no value for {name}; {cure}")

    def text(self, value: Any) -> str:
        return join_axes(value) if isinstance(value, tuple) else str(value)

    def problem(self, name: str, value: Any, rank: int) -> str | None:
        if not isinstance(value, tuple):
            return None
        if len(value) != rank:
            return f"{name} must have one number, or one for each axis of the op"
        if min(value) < self.least and not self.may_be_negative:
            return f"{name} must be at least {self.least}"
        too_large = max(max(value), -min(value)) >> _AXIS_BITS
        return f"{name} must be below the limit of 2**{_AXIS_BITS}" if too_large else None

    def simpler(self, value: Any, default: Any) -> Sequence[Any]:
        """Limits for the size of these numbers."""
        return numbers_below(max(map(abs, value), default=0), self.least)

    def complexity(self, value: Any, default: Any) -> tuple[int, int]:
        return sum(map(bool, value)) if self.least == 0 else 0, sum(map(abs, value))


def _whole_number(written: object) -> int | None:
    number = int(written) if isinstance(written, str) and _INTEGER.fullmatch(written) else written
    return number if _is_whole(number) else None


def _is_whole(number: object) -> TypeGuard[int]:
    return type(number) is int and abs(number) <= MAX_INTEGER


def numbers_below(value: int, least: int) -> list[int]:
    """All the small ones, and of the larger ones those around each power of two."""
    steps = (2**power for power in range(value.bit_length()))
    far = {number for step in steps for number in (step - 1, step, step + 1, value - step, value // step)}
    return sorted(number for number in {*range(min(value, _ALL_BELOW)), *far} if least <= number < value)


@cache
def axis_names(key: str, rank: int = len(AXES)) -> tuple[str, ...]:
    """`size` in two dimensions is `size_h` and `size_w`."""
    return tuple(f"{key}_{axis}" for axis in AXES[-rank:])


def split_axes(text: str) -> Shape | None:
    """`5x3` as (5, 3); None for any other text."""
    return tuple(map(int, re.findall("-?[0-9]+", text))) if _PER_AXIS.fullmatch(text) else None


def join_axes(values: Shape) -> str:
    return str(values[0]) if len(set(values)) == 1 else "x".join(map(str, values))
