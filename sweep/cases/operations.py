"""The operators and functions of the expression language, each with a bounded cost."""

import ast
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from sweep.model.errors import BadInput, quote
from sweep.model.kinds import MAX_INTEGER

MAX_ALTERNATIVES = 100_000


class Axes(tuple[Any, ...]):
    """One value for each axis. Only unequal values are held this way: 3x3 is the plain number 3."""

    def __repr__(self) -> str:
        return "x".join(map(str, self))


def collapse(values: Sequence[Any]) -> Any:
    return values[0] if len(values) == 1 or values.count(values[0]) == len(values) else Axes(values)


def each_axis(function: Callable[..., Any], *arguments: Any) -> list[Any]:
    """The function's result on each axis, or its one result where no argument differs between axes."""
    if Axes not in map(type, arguments):
        return [function(*arguments)]
    ranks = {len(argument) for argument in arguments if isinstance(argument, Axes)}
    if len(ranks) > 1:
        raise BadInput("it mixes values for different numbers of axes; give each the op's number of axes")
    return [
        function(*(argument[axis] if isinstance(argument, Axes) else argument for argument in arguments))
        for axis in range(ranks.pop())
    ]


def check_alternatives(count: int) -> None:
    if count > MAX_ALTERNATIVES:
        raise BadInput(
            f"it gives {count:,} values and the limit for one key is {MAX_ALTERNATIVES:,}; "
            "use a shorter range or a longer step"
        )


def _numeric(function: Callable[..., Any]) -> Callable[..., Any]:
    def checked(*numbers: Any) -> Any:
        for number in numbers:
            if not isinstance(number, int | float):
                kind = "a list" if isinstance(number, list) else quote(number)
                raise BadInput(f"it does arithmetic on {kind}; use single numbers there")
        result = function(*numbers)
        if abs(result) > MAX_INTEGER and not any(
            abs(number) > MAX_INTEGER for number in numbers if isinstance(number, float)
        ):
            raise OverflowError
        return result

    return lambda *arguments: collapse(each_axis(checked, *arguments))


def _power(base: float, exponent: float) -> Any:
    if abs(exponent) > MAX_INTEGER.bit_length() and abs(base) > 1:
        raise OverflowError
    return base**exponent


def _range(*arguments: Any) -> list[Any]:
    ranges = each_axis(range, *arguments)
    check_alternatives(math.prod(map(len, ranges)))
    if len(ranges) == 1:
        return list(ranges[0])
    return [collapse(values) for values in itertools.product(*ranges)]


def _extreme(function: Callable[..., Any]) -> Callable[..., Any]:
    """max(stride) is the largest over the axes; max(stride, 2) is taken on each axis."""
    among = _numeric(lambda *numbers: function(numbers))

    def call(*arguments: Any) -> Any:
        over_one = len(arguments) == 1 and isinstance(arguments[0], Axes | list)
        return among(*arguments[0]) if over_one else among(*arguments)

    return call


def truth(value: Any) -> bool:
    """Only comparisons count, or `kernel == 3 or 5` would hold for every case."""
    if not isinstance(value, bool):
        raise BadInput(f"{quote(value)} is not true or false; compare, as in stride > 1 or kernel in [3, 5]")
    return value


def _equal(left: Any, right: Any) -> bool:
    if isinstance(left, list) or isinstance(right, list):
        raise BadInput("no value equals a list; write 3x5 for two axes, or use `in` for alternatives")
    return bool(left == right)


def _within(left: Any, right: Any) -> bool:
    return (str(left) if isinstance(left, Axes) and isinstance(right, str) else left) in right


def _on_every_axis(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], bool]:
    return lambda left, right: all(each_axis(function, left, right))


ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: _numeric(operator.add),
    ast.Sub: _numeric(operator.sub),
    ast.Mult: _numeric(operator.mul),
    ast.Div: _numeric(operator.truediv),
    ast.FloorDiv: _numeric(operator.floordiv),
    ast.Mod: _numeric(operator.mod),
    ast.Pow: _numeric(_power),
    ast.USub: _numeric(operator.neg),
    ast.UAdd: _numeric(operator.pos),
}
COMPARISONS: dict[type, Callable[[Any, Any], bool]] = {
    ast.Eq: _equal,
    ast.NotEq: lambda left, right: not _equal(left, right),
    ast.Lt: _on_every_axis(operator.lt),
    ast.LtE: _on_every_axis(operator.le),
    ast.Gt: _on_every_axis(operator.gt),
    ast.GtE: _on_every_axis(operator.ge),
    ast.In: _within,
    ast.NotIn: lambda left, right: not _within(left, right),
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "range": _range,
    "min": _extreme(min),
    "max": _extreme(max),
    "abs": _numeric(abs),
    "gcd": _numeric(math.gcd),
}
