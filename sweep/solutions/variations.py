"""What is varied around a problem's own input."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from sweep.model.kinds import Shape

GUARDED = "guarded"
# Each gets the given values, normal ones of the same size, and lots from 0 to 1.
VALUES: dict[str, Callable[[Any, Any, Any], Any]] = {
    "the given values": lambda given, normal, lots: given,
    "values of both signs": lambda given, normal, lots: normal,
    "negative values": lambda given, normal, lots: -normal.abs(),
    "large values": lambda given, normal, lots: 64 * normal,
    "small values": lambda given, normal, lots: normal / 1024,
    "mostly zeros": lambda given, normal, lots: normal * (lots < 0.25),
    "only zeros": lambda given, normal, lots: 0 * given,
}
GIVEN, SIGNED, *_OTHER_VALUES = VALUES
# `called` in calls.py makes the first three.
CALLS = {
    "updated_input": "in a second call, after the input was updated in place",
    "kept": "kept while a later call ran",
    "resized": "after a call on a larger batch",
    GUARDED: "with margins around its memory",
}


@dataclass(frozen=True)
class Variation:
    # Of the first input. The others follow it on the axes that they share with it.
    shape: Shape
    values: str = SIGNED
    # Of the weights and of the values.
    seed: int = 0
    call: str = ""
    with_gradients: bool = True

    def __str__(self) -> str:
        parts = ["x".join(map(str, self.shape)), self.values, self.seed and f"seed {self.seed}"]
        return "; ".join(filter(None, [*parts, CALLS.get(self.call)]))  # type: ignore[list-item]


def _grown(shape: Shape, by: dict[int, int]) -> Shape:
    return tuple(max(n + by.get(axis, 0), 1) for axis, n in enumerate(shape))


def other_shapes(largest: Shape, small: Shape) -> Iterator[Variation]:
    """They have other remainders than the given one, on each axis but the channels."""
    space = range(2, len(largest))
    yield Variation(_grown(largest, {0: 1, **dict.fromkeys(space, 1)}), with_gradients=False)
    yield Variation(_grown(largest, dict.fromkeys(space, -1)), with_gradients=False)
    yield Variation((1, *small[1:]))
    yield Variation(_grown(small, {0: 1, **{axis: axis for axis in space}}))
    yield from (Variation(_grown(small, {axis: 1})) for axis in space)


def other_values(base: Variation, has_seeds: bool) -> Iterator[Variation]:
    for values in _OTHER_VALUES:
        # At a tie, or right at a kink, correct gradients differ.
        yield replace(base, values=values, with_gradients="zeros" not in values)
    yield from (replace(base, seed=seed) for seed in (1, 2) if has_seeds)
    yield from (replace(base, call=call, with_gradients=False) for call in CALLS)


def smaller(one: Variation, axis: int) -> list[Variation]:
    """The shortest first."""
    length = one.shape[axis]
    lengths = {*range(1, 10), 16, 17, length // 4, length // 2, length // 2 + 1, length - 2, length - 1}
    return [
        replace(one, shape=_grown(one.shape, {axis: n - length})) for n in sorted(lengths) if 0 < n < length
    ]
