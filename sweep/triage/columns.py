"""Many cases as columns, and the language of `where` on whole columns at once.

It covers only what triage itself writes. A test holds it to the interpreter for single cases.
"""

import ast
import operator
from collections.abc import Iterable
from functools import cache, reduce
from typing import Any

import numpy as np
import pandas as pd

from sweep.model.case import Case
from sweep.model.job import Array
from sweep.model.keys import KEY_COLUMNS, PER_AXIS
from sweep.model.kinds import axis_names, links_of

_ARRAY_TYPES: dict[type, Any] = {int: float, bool: bool}
_OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Eq: operator.eq,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.And: operator.and_,
    ast.Or: operator.or_,
}


FRAME_COLUMNS = ["case", *KEY_COLUMNS]


def frame_of(cases: Iterable[Case]) -> pd.DataFrame:
    return pd.DataFrame([{"case": case.line, **case.flat()} for case in cases], columns=FRAME_COLUMNS)


class Columns:
    """An axis that an op lacks is NaN, and a key for all axes has a row for each."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self._length = len(frame)
        self._values: dict[str, Any] = {
            name: frame[name].to_numpy(object)
            if kind is str
            else frame[name].astype(_ARRAY_TYPES[kind]).to_numpy()
            for name, kind in KEY_COLUMNS.items()
        }
        for key in PER_AXIS:
            self._values[key] = np.stack([self._values[name] for name in axis_names(key)])

    def __getitem__(self, text: str) -> Array:
        values: Array = self._evaluate(_parse(text))
        return np.full(self._length, values) if np.ndim(values) == 0 else values

    def _evaluate(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=value):
                return value
            case ast.Name(id=name):
                return self._values.get(name, True if name == "true" else name)
            case ast.BinOp(left=left, op=op, right=right):
                return _OPERATORS[type(op)](self._evaluate(left), self._evaluate(right))
            case ast.BoolOp(op=connective, values=sides):
                return reduce(_OPERATORS[type(connective)], map(self._evaluate, sides))
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return ~self._evaluate(operand)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return -self._evaluate(operand)
            case ast.Call(func=ast.Name(id=name), args=[argument]):
                return (np.fmax if name == "max" else np.fmin).reduce(self._evaluate(argument))
            case ast.Compare(left=left, ops=[ast.In()], comparators=[ast.List(elts=items)]):
                return reduce(operator.or_, (self._compare(left, ast.Eq(), item) for item in items))
            case ast.Compare(
                left=ast.Name(id=word), ops=[ast.In() | ast.NotIn() as test], comparators=[chains]
            ):
                distinct, places = np.unique(self._evaluate(chains), return_inverse=True)
                return np.array([word in links_of(one) for one in distinct], bool)[places] ^ isinstance(
                    test, ast.NotIn
                )
            case ast.Compare(left=left, ops=[comparison], comparators=[right]):
                return self._compare(left, comparison, right)
        raise ValueError(f"triage wrote {ast.unparse(node)}, which it cannot evaluate")

    def _compare(self, left: ast.expr, comparison: ast.cmpop, right: ast.expr) -> Any:
        one = self._evaluate(left)
        is_word = isinstance(left, ast.Name) and left.id == "grads" and isinstance(right, ast.Name)
        other = ast.unparse(right) if is_word else self._evaluate(right)
        unequal = isinstance(comparison, ast.NotEq)
        holds = _OPERATORS[ast.Eq if unequal else type(comparison)](one, other)
        absent = np.isnan(one + other) if one.dtype == float else np.zeros(self._length, bool)
        if holds.ndim == 2:
            return (holds | absent).all(axis=0) ^ unequal
        return (holds ^ unequal) & ~absent


@cache
def _parse(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body
