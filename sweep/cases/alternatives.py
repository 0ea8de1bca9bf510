"""The values that one key of a grid takes."""

import re
from dataclasses import dataclass
from typing import Any

from sweep.cases.axes import Axes
from sweep.cases.expression import GRID_NAMES, Expression, Keys
from sweep.cases.operations import check_alternatives
from sweep.model.errors import BadInput, located, quote, suggest
from sweep.model.keys import AXIS_KEYS, CHOICES, ONE_AXIS_KEYS, RANKS, axis_names, read_value

_ONE_WORD = re.compile(r"[\w.]*")


@dataclass(frozen=True)
class Alternatives:
    """Plain values and expressions, as written at `origin`."""

    key: str
    origin: str
    items: tuple[Any, ...]

    @classmethod
    def read(cls, key: str, written: object, origin: str) -> "Alternatives":
        with located(origin):
            if key not in GRID_NAMES:
                raise BadInput(
                    f"unknown key {quote(key)}; {suggest(key, [*GRID_NAMES, 'where', 'name', 'share'])}"
                )
            if written == []:
                raise BadInput("an empty list gives no case; list a value or remove the key")
        items = written if isinstance(written, list) else [written]
        return cls(key, origin, tuple(_read_item(key, item, origin) for item in items))

    @property
    def names(self) -> set[str]:
        """The keys that the expressions read."""
        return {name for item in self.items if isinstance(item, Expression) for name in item.names}

    def values(self, keys: Keys) -> list[Any]:
        values = []
        for item in self.items:
            if not isinstance(item, Expression):
                values.append(item)
                continue
            result = item(keys)
            try:
                values += [
                    self._value(one, keys) for one in (result if isinstance(result, list) else [result])
                ]
                check_alternatives(len(values))
            except BadInput as error:
                raise item.error(str(error), keys) from None
        return values

    def _value(self, result: Any, keys: Keys) -> Any:
        if isinstance(result, Axes) and self.key not in AXIS_KEYS:
            if self.key not in ONE_AXIS_KEYS:
                raise BadInput(f"it gives {result}, not one number; name an axis, as in size_h")
            columns = axis_names(ONE_AXIS_KEYS[self.key], RANKS[keys["op"]])
            if len(columns) == len(result):
                result = result[columns.index(self.key)]
        if isinstance(result, float):
            raise BadInput(f"it gives {result}, not a whole number; divide with //")
        return read_value(self.key, result)


def _read_item(key: str, item: object, origin: str) -> Any:
    if isinstance(item, str):
        item = item.strip()
    try:
        return read_value(key, item)
    except BadInput as error:
        if not isinstance(item, str) or _is_misspelt_value(key, item):
            raise BadInput(f"{origin}: {error}") from None
    return Expression(item, origin, GRID_NAMES)


def _is_misspelt_value(key: str, text: str) -> bool:
    """One word is a try at a value, unless it is a key or could be a misspelt key among numbers."""
    takes_words = key in CHOICES or key == "bias"
    lone_word = _ONE_WORD.fullmatch(text) is not None and text not in GRID_NAMES
    return lone_word and (takes_words or not text.isidentifier())
