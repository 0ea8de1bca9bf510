"""Many cases as columns. An expression is evaluated once for each combination of the keys that it reads."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from sweep.cases.expression import Expression
from sweep.model.case import Case
from sweep.model.job import Array
from sweep.model.keys import KEY_COLUMNS

FRAME_COLUMNS = ["case", *KEY_COLUMNS]


def frame_of(cases: Iterable[Case]) -> pd.DataFrame:
    return pd.DataFrame([{"case": case.line, **case.flat()} for case in cases], columns=FRAME_COLUMNS)


@lru_cache(maxsize=4096)
def expression_of(text: str) -> Expression:
    return Expression(text, "a rule")


class Columns:
    def __init__(self, frame: pd.DataFrame) -> None:
        self._length = len(frame)
        # For each column, its distinct values and each row's place among them, which is -1 for a null.
        self._encoded: dict[str, tuple[list[Any], Array]] = {}
        for name, kind in KEY_COLUMNS.items():
            places, values = pd.factorize(frame[name])
            self._encoded[name] = list(map(kind, values)), places
        self._combinations: dict[tuple[str, ...], tuple[list[dict[str, Any]], Array]] = {}

    def __getitem__(self, text: str) -> Array:
        """The expression's value for each case."""
        expression = expression_of(text)
        combinations, places = self._distinct(expression.columns)
        values: Array = np.array(list(map(expression, combinations)) or np.zeros(0, bool))[places]
        return values

    def _distinct(self, columns: tuple[str, ...]) -> tuple[list[dict[str, Any]], Array]:
        if columns not in self._combinations:
            encoded, places = {name: self._encoded[name] for name in columns}, np.zeros(self._length, int)
            for values, own in encoded.values():
                codes = places * (len(values) + 1) + own + 1
                _, firsts, places = np.unique(codes, return_index=True, return_inverse=True)
            combinations = [
                {name: values[own[row]] for name, (values, own) in encoded.items() if own[row] >= 0}
                for row in firsts
            ]
            self._combinations[columns] = combinations, places
        return self._combinations[columns]
