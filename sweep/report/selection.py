"""From the options of `sweep show` to the rows or groups that they select."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from sweep.cases.expression import Expression
from sweep.model.errors import BadInput, quote, suggest
from sweep.model.keys import PER_AXIS
from sweep.model.roles import TENSORS
from sweep.model.verdict import Status
from sweep.store.query import (
    GROUP_FIGURES,
    IMPLEMENTATION,
    NAMES,
    Condition,
    Order,
    Query,
    stored_columns,
)
from sweep.store.results import Results
from sweep.store.schema import FACT_COLUMNS

_FOR_READING = (
    "layers",
    "device",
    "tensor",
    "status",
    "relative_error",
    "max_abs_diff",
    "baseline_max_abs_diff",
    "case",
    "message",
)
_DEVICE_COLUMNS = ("device", "baseline")
_ANY_TEXT = (
    "case_id",
    "case",
    "platform",
    "message",
    "worst_index",
    "digest",
    "layers",
    "library_bug",
    "calls",
    "failed_call",
    "rerun",
    IMPLEMENTATION,
    *FACT_COLUMNS,
)


class _Label(str):
    """A device's label that equals its short name too."""

    def __eq__(self, other: object) -> bool:
        return other in (str(self), self.partition(",")[0])

    __hash__ = str.__hash__


@dataclass(frozen=True)
class Selection:
    names: list[str]
    tables: Iterator[pa.Table]
    # Before the limit.
    count: int


def select(
    results: Results,
    where: Sequence[str],
    columns: Sequence[str],
    sort: Sequence[str],
    group_by: Sequence[str],
    limit: int | None,
    brief: bool,
) -> Selection:
    """With no `columns`, a row has all that are stored, or just a few if `brief`."""
    query = Query(results, [_condition(text, results) for text in where])
    if keys := _names("--group-by", group_by, NAMES):
        offered = [*keys, *GROUP_FIGURES]
        names = _names("--columns", columns, offered) or offered
        count, groups = query.groups(keys, names, _order(sort, offered), limit)
        return Selection(names, groups, count)
    order, names = _order(sort, NAMES), _names("--columns", columns, NAMES)
    if not names and brief and "case" in results.columns:
        usual = _filled(results, [name for name in _FOR_READING if name in results.columns])
        names = [*(name for name, _ in order if name not in usual), *usual]
    count, tables = query.rows(names, order, limit)
    return Selection(names or results.columns, tables, count)


def _filled(results: Results, names: list[str]) -> list[str]:
    """Without the columns that the run has left empty."""
    tests = ", ".join(f"""bool_or("{name}"::TEXT <> '') AS "{name}\"""" for name in names)
    (found,) = results.records(f"SELECT {tests} FROM {results.source(*names)}")
    return [name for name in names if found[name]] or names


def worst_rows(results: Results, limit: int) -> Selection:
    """The failing ones, and then those with the largest errors."""
    order = [(name, True) for name in ("failed", "relative_error", "error_ratio") if name in results.columns]
    names = _filled(results, [name for name in _FOR_READING[:-1] if name in results.columns])
    count, tables = Query(results).rows(names, order, limit)
    return Selection(names, tables, count)


def _items(texts: Sequence[str]) -> list[str]:
    return [item.strip() for text in texts for item in text.split(",")]


def _names(option: str, texts: Sequence[str], offered: Collection[str]) -> list[str]:
    for name in _items(texts):
        if name not in offered:
            raise BadInput(f"{option}: there is no column {quote(name)}; {suggest(name, offered)}")
    return list(dict.fromkeys(_items(texts)))


def _order(texts: Sequence[str], offered: Collection[str]) -> Order:
    return [
        (_names("--sort", [item.removeprefix("-")], offered)[0], item[0] == "-") for item in _items(texts)
    ]


def _condition(text: str, results: Results) -> Condition:
    labels = results.labels if "device" in results.columns else []
    # A device's name without its options stands for each device of that name, unless one has no options.
    short = {label: name for label in labels if (name := label.partition(",")[0]) not in labels}
    texts = {
        "status": [status.value for status in Status],
        "tensor": TENSORS,
        **dict.fromkeys(_DEVICE_COLUMNS, (*labels, *dict.fromkeys(short.values()))),
    }
    expression = Expression(text, f"--where {quote(text)}", NAMES, {**dict.fromkeys(_ANY_TEXT, ()), **texts})
    names = sorted(expression.names)
    # The op tells which axes there are.
    if "op" in results.columns or any(name in PER_AXIS for name in names):
        names.append("op")
    if "padding" in names:
        names.append("padding_mode")

    def holds(row: Mapping[str, Any]) -> bool:
        named = {name: _Label(row[name]) for name in _DEVICE_COLUMNS if row.get(name) in short}
        return expression.holds(
            {"op": "a row", **row, **named, **({IMPLEMENTATION: row["kernel"]} if "kernel" in row else {})}
        )

    return Condition(stored_columns(names) or results.columns[:1], holds)
