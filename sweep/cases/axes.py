"""Arithmetic on values that may differ between axes, such as a kernel of 3x5."""

from collections.abc import Callable, Sequence
from typing import Any

from sweep.model.errors import BadInput


class Axes(tuple[Any, ...]):
    """One value for each axis. Only unequal values are held this way: 3x3 is the plain number 3."""

    def __repr__(self) -> str:
        return "x".join(map(str, self))


def collapse(values: Sequence[Any]) -> Any:
    return values[0] if all(value == values[0] for value in values) else Axes(values)


def each_axis(function: Callable[..., Any], *arguments: Any) -> list[Any]:
    """The function's result on each axis, or its one result where no argument differs between axes."""
    ranks = {len(argument) for argument in arguments if isinstance(argument, Axes)}
    if not ranks:
        return [function(*arguments)]
    if len(ranks) > 1:
        raise BadInput("it mixes values for different numbers of axes; give each the op's number of axes")
    return [
        function(*(argument[axis] if isinstance(argument, Axes) else argument for argument in arguments))
        for axis in range(ranks.pop())
    ]
