"""Filtering, sorting and grouping rows, a batch at a time, by the names that people use for columns."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sweep.model.job import Array
from sweep.model.keys import PER_AXIS
from sweep.model.kinds import axis_names
from sweep.store.ledger import distinct_rows
from sweep.store.results import Results
from sweep.store.schema import SCHEMA

# `kernel` is the case's key, as in every other command, so the files' column of that name needs another.
IMPLEMENTATION = "implementation"
NAMES = tuple(dict.fromkeys([*SCHEMA.names, *PER_AXIS, IMPLEMENTATION]))
_ROWS_A_PASS = 250_000
_PLACE = "place"
# What a group's row tells beside its keys, and how the figures of two batches combine.
GROUP_FIGURES = {
    "rows": "sum",
    "cases": "sum",
    "failing_cases": "sum",
    "known_cases": "sum",
    "worst_ratio": "max",
}

# A name, and whether it descends.
Order = Sequence[tuple[str, bool]]


def stored_columns(names: Iterable[str]) -> list[str]:
    """Those that the names are made from."""
    columns: list[str] = []
    for name in names:
        columns += axis_names(name) if name in PER_AXIS else ["kernel" if name == IMPLEMENTATION else name]
    return list(dict.fromkeys(columns))


def view(table: pa.Table, names: Sequence[str]) -> pa.Table:
    return pa.table({name: _column(table, name) for name in names})


def _column(table: pa.Table, name: str) -> pa.ChunkedArray:
    columns = [table[stored] for stored in stored_columns([name])]
    if name not in PER_AXIS:
        return columns[0]
    texts = [column.cast(pa.string()) for column in columns]
    square = pc.equal(pc.min_element_wise(*columns), pc.max_element_wise(*columns))
    return pc.if_else(square, texts[-1], pc.binary_join_element_wise(*texts, "x", null_handling="skip"))


@dataclass(frozen=True)
class Condition:
    """`holds` gets a row's `columns`, without the null ones, and is asked once for each distinct row."""

    columns: Sequence[str]
    holds: Callable[[Mapping[str, Any]], bool]

    def mask(self, table: pa.Table) -> Array:
        rows, places = distinct_rows(table, self.columns)
        verdicts = [
            self.holds({name: value for name, value in row.items() if value is not None}) for row in rows
        ]
        mask: Array = np.array(verdicts, bool)[places]
        return mask


@dataclass
class Query:
    results: Results
    conditions: Sequence[Condition] = field(default_factory=list)

    def rows(self, columns: Sequence[str], order: Order, limit: int | None) -> tuple[int, Iterator[pa.Table]]:
        """How many rows match, and the first `limit` of them."""
        if not order:
            masks = map(self._mask, self.results.tables([*self._read, columns[0]]))
            matching = np.concatenate([np.zeros(0, bool), *masks])
            numbers = np.flatnonzero(matching)
            return len(numbers), self._in_file_order(matching, numbers[:limit], columns)
        keys = stored_columns(name for name, _ in order)
        count, first = _first(self._numbered(keys), order, limit, [_PLACE])
        shown = first[_PLACE].to_numpy()
        blocks = (shown[start : start + _ROWS_A_PASS] for start in range(0, len(shown), _ROWS_A_PASS))
        return count, (self.results.take(block, columns) for block in blocks)

    def groups(self, names: Sequence[str], order: Order, limit: int | None) -> tuple[int, pa.Table]:
        """How many there are, and the first `limit`: the stored columns of these names, and GROUP_FIGURES."""
        keys = stored_columns(names)
        columns = list(dict.fromkeys([*keys, *self._read, "failed", "known", "error_ratio", "case"]))
        matching = (table.filter(self._mask(table)) for table in self.results.whole_cases(columns))
        parts: Iterable[pa.Table] = (_figures(one, keys) for one in chain([SCHEMA.empty_table()], matching))
        # A group within one case is whole in its part.
        if not {"case", "case_id", "case_number"} & set(keys):
            sums = {name: (name, how) for name, how in GROUP_FIGURES.items()}
            parts = [_aggregate(pa.concat_tables(parts), keys, sums)]
        return _first(parts, [*order, *((name, False) for name in names)], limit, [*keys, *GROUP_FIGURES])

    def _numbered(self, keys: Sequence[str]) -> Iterator[pa.Table]:
        yield SCHEMA.empty_table().select(keys).append_column(_PLACE, pa.array([], pa.int64()))
        start = 0
        for table in self.results.tables([*keys, *self._read]):
            places = pa.array(np.arange(start, start := start + len(table)))
            yield table.select(keys).append_column(_PLACE, places).filter(self._mask(table))

    @property
    def _read(self) -> list[str]:
        return [name for condition in self.conditions for name in condition.columns]

    def _mask(self, table: pa.Table) -> Array:
        mask = np.ones(len(table), bool)
        for condition in self.conditions:
            mask[mask] = condition.mask(table.select(condition.columns).filter(mask))
        return mask

    def _in_file_order(self, matching: Array, numbers: Array, columns: Sequence[str]) -> Iterator[pa.Table]:
        start, end = 0, numbers[-1] + 1 if len(numbers) else 0
        for table in self.results.tables(columns):
            if start >= end:
                return
            table = table.slice(0, end - start)
            yield table.filter(matching[start : start + len(table)])
            start += len(table)


def _first(
    tables: Iterable[pa.Table], order: Order, limit: int | None, columns: Sequence[str]
) -> tuple[int, pa.Table]:
    """The number of all rows, and the first `limit` in a stable order with nulls last. Few more are held."""
    keys = [
        (column, "descending" if descends else "ascending")
        for name, descends in order
        for column in stored_columns([name])
    ]
    count, held = 0, []
    for table in tables:
        count += len(table)
        held.append(table)
        if limit is not None and sum(map(len, held)) > 2 * limit:
            held = [(some := pa.concat_tables(held)).take(pc.sort_indices(some, keys)[:limit])]
    rows = pa.concat_tables(held)
    return count, rows.select(columns).take(pc.sort_indices(rows, keys)[:limit])


def _figures(table: pa.Table, keys: Sequence[str]) -> pa.Table:
    for flag in ("failed", "known"):
        table = table.append_column(f"{flag} case", pc.if_else(table[flag], table["case"], None))
    counts = [
        ("case", "count"),
        *((name, "count_distinct") for name in ("case", "failed case", "known case")),
    ]
    return _aggregate(table, keys, dict(zip(GROUP_FIGURES, [*counts, ("error_ratio", "max")], strict=True)))


def _aggregate(table: pa.Table, keys: Sequence[str], figures: Mapping[str, tuple[str, str]]) -> pa.Table:
    grouped = table.group_by(keys, use_threads=False).aggregate(list(figures.values()))
    made = {name: grouped[f"{column}_{how}"] for name, (column, how) in figures.items()}
    return pa.table({**{key: grouped[key] for key in keys}, **made})
