"""A case that names no fill is checked twice: on whole numbers, and as its twin on real-valued data."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from sweep.model.case import Case

# Whole numbers show a misplaced term, and real values a loss of precision.
WHOLE, REAL = BOTH_FILLS = ("integers", "model")

Item = TypeVar("Item")


def twin_of(case: Case) -> Case:
    return replace(case, fill=REAL)


def naming_its_fill(line: str) -> str:
    """A canonical line leaves out fill=integers, and would be read back as a case and its twin."""
    return line if " fill=" in line else f"{line} fill={WHOLE}"


def paired(items: Iterable[Item], case_of: Callable[[Item], Case]) -> Iterator[list[Item]]:
    """Each item by itself, or with the next if that is its twin. A compiler builds one kernel for both."""
    pair: list[Item] = []
    for item in items:
        if pair and (len(pair) == 2 or not _are_twins(case_of(pair[0]), case_of(item))):
            yield pair
            pair = []
        pair.append(item)
    if pair:
        yield pair


def turns(pairs: Sequence[Sequence[Item]]) -> Iterator[tuple[list[Item], list[Item]]]:
    """What one compiled graph runs on: the cases, and then their twins.

    A case that has no twin runs again in that one's place. Each turn comes with those repeated items.
    """
    yield [pair[0] for pair in pairs], []
    if any(len(pair) > 1 for pair in pairs):
        yield [pair[-1] for pair in pairs], [pair[0] for pair in pairs if len(pair) == 1]


def _are_twins(first: Case, second: Case) -> bool:
    return (first.fill, second.fill) == BOTH_FILLS and twin_of(first) == second
