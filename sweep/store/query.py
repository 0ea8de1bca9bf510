"""Filtering, sorting and grouping rows, a batch at a time."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sweep.model.job import Array
from sweep.store.results import Results
from sweep.store.schema import SCHEMA
from sweep.store.view import stored_columns

_ROWS_A_PASS = 250_000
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


@dataclass(frozen=True)
class Condition:
    """`holds` gets a row's `columns`, without the null ones, and is asked once for each distinct row."""

    columns: Sequence[str]
    holds: Callable[[Mapping[str, Any]], bool]

    def mask(self, table: pa.Table) -> Array:
        codes = np.zeros(len(table), np.int64)
        for name in self.columns:
            encoded = table[name].combine_chunks().dictionary_encode(null_encoding="encode")
            codes = codes * len(encoded.dictionary) + encoded.indices.to_numpy()
            _, firsts, codes = np.unique(codes, return_index=True, return_inverse=True)
        rows = table.select(self.columns).take(firsts).to_pylist()
        verdicts = [
            self.holds({name: value for name, value in row.items() if value is not None}) for row in rows
        ]
        mask: Array = np.array(verdicts, bool)[codes]
        return mask


@dataclass
class Query:
    results: Results
    conditions: Sequence[Condition] = field(default_factory=list)

    def rows(self, columns: Sequence[str], order: Order, limit: int | None) -> tuple[int, Iterator[pa.Table]]:
        """How many rows match, and the first `limit` of them."""
        keys = stored_columns(name for name, _ in order)
        masks, parts = [np.zeros(0, bool)], [SCHEMA.empty_table().select(keys)]
        for table in self.results.tables([*keys, *self._read, columns[0]]):
            masks.append(self._mask(table))
            parts.append(table.select(keys).filter(masks[-1]))
        matching = np.concatenate(masks)
        numbers = np.flatnonzero(matching)
        if not order:
            return len(numbers), self._in_file_order(matching, numbers[:limit], columns)
        numbers = numbers[sort_order(pa.concat_tables(parts), order)]
        shown = numbers[:limit]
        blocks = (shown[start : start + _ROWS_A_PASS] for start in range(0, len(shown), _ROWS_A_PASS))
        return len(numbers), (self.results.take(block, columns) for block in blocks)

    def groups(self, names: Sequence[str]) -> pa.Table:
        """With the stored columns of these names, and GROUP_FIGURES."""
        keys = stored_columns(names)
        columns = list(dict.fromkeys([*keys, *self._read, "failed", "known", "error_ratio", "case"]))
        parts = [_figures(SCHEMA.empty_table(), keys)]
        parts += [
            _figures(table.filter(self._mask(table)), keys) for table in self.results.whole_cases(columns)
        ]
        return _aggregate(
            pa.concat_tables(parts), keys, {name: (name, how) for name, how in GROUP_FIGURES.items()}
        )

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


def sort_order(table: pa.Table, order: Order) -> Array:
    """Stable, with nulls last."""
    keys = [
        (column, "descending" if descends else "ascending")
        for name, descends in order
        for column in stored_columns([name])
    ]
    places: Array = pc.sort_indices(table, keys).to_numpy()
    return places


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
