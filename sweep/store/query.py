"""Filtering, sorting and grouping rows, by the names that people use for columns."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from sweep.model.keys import PER_AXIS
from sweep.model.kinds import axis_names
from sweep.store.rows import CASE_KEY, Rows, quoted
from sweep.store.schema import SCHEMA

# `kernel` is the case's key, as in every other command, so the files' column of that name needs another.
IMPLEMENTATION = "implementation"
NAMES = tuple(dict.fromkeys([*SCHEMA.names, *PER_AXIS, IMPLEMENTATION]))
# What a group's row tells beside its keys.
GROUP_FIGURES = {
    "rows": "count(*)",
    "cases": f"count(DISTINCT {CASE_KEY})",
    "failing_cases": f"count(DISTINCT {CASE_KEY}) FILTER (failed)",
    "known_cases": f"count(DISTINCT {CASE_KEY}) FILTER (known)",
    "worst_ratio": "max(error_ratio)",
}

# A name, and whether it descends.
Order = Sequence[tuple[str, bool]]


def stored_columns(names: Iterable[str]) -> list[str]:
    """The columns that the names are made from."""
    columns: list[str] = []
    for name in names:
        columns += axis_names(name) if name in PER_AXIS else ["kernel" if name == IMPLEMENTATION else name]
    return list(dict.fromkeys(columns))


@dataclass(frozen=True)
class Condition:
    """`holds` gets a row's `columns`, without the null ones, and is asked once for each distinct row."""

    columns: Sequence[str]
    holds: Callable[[Mapping[str, Any]], bool]


class Query:
    """Each method returns how many rows or groups match, and the first `limit` of them."""

    def __init__(self, rows: Rows, conditions: Sequence[Condition] = ()) -> None:
        self._rows = rows
        self._read: list[str] = []
        self._joins = ""
        for condition in conditions:
            self._narrow_down(condition)

    def rows(self, names: Sequence[str], order: Order, limit: int | None) -> tuple[int, Iterator[pa.Table]]:
        """Without `names`, a row has every column as it is stored."""
        columns = stored_columns(names) or self._rows.columns
        source = self._matching([*columns, *stored_columns(name for name, _ in order)])
        count = self._rows.value(f"SELECT count(*) FROM {source}")
        # Sorting only the places spares the memory that whole rows would take.
        if limit is not None and (order or self._joins):
            first = f"SELECT place FROM {source} kept {_ordered([*order, ('place', False)], limit)}"
            source = f"(SELECT * FROM {source} WHERE place IN ({first}))"
        rest = _ordered([*order, ("place", False)] if order or self._joins else [], limit)
        return count, self._rows.stream(
            f"SELECT {_shown(names) or quoted(columns)} FROM {source} kept {rest}"
        )

    def groups(
        self, keys: Sequence[str], names: Sequence[str], order: Order, limit: int | None
    ) -> tuple[int, Iterator[pa.Table]]:
        """`names` are among the keys and GROUP_FIGURES."""
        columns = stored_columns(keys)
        figures = ", ".join(f'{figure} AS "{name}"' for name, figure in GROUP_FIGURES.items())
        source = self._matching([*columns, "case_id", "failed", "known", "error_ratio"])
        table = self._rows.keep(
            f"SELECT {quoted(columns)}, {figures} FROM {source} GROUP BY {quoted(columns)}"
        )
        rest = _ordered([*order, *((key, False) for key in keys)], limit)
        count = self._rows.value(f"SELECT count(*) FROM {table}")
        return count, self._rows.stream(f"SELECT {_shown(names)} FROM {table} kept {rest}")

    def _matching(self, columns: Sequence[str]) -> str:
        return f"(SELECT * FROM {self._rows.source(*columns, *self._read)} source {self._joins})"

    def _narrow_down(self, condition: Condition) -> None:
        distinct = f"SELECT DISTINCT {quoted(condition.columns)} FROM {self._matching(condition.columns)}"
        wanted = self._rows.keep(f"{distinct} LIMIT 0")
        for table in self._rows.stream(distinct):
            rows = ({name: one for name, one in row.items() if one is not None} for row in table.to_pylist())
            self._rows.add_to(wanted, table.filter(list(map(condition.holds, rows))))
        same = (f'source."{name}" IS NOT DISTINCT FROM {wanted}."{name}"' for name in condition.columns)
        self._read += condition.columns
        self._joins += f" SEMI JOIN {wanted} ON {' AND '.join(same)}"


def _shown(names: Sequence[str]) -> str:
    """A key for all axes is shown as in a case line."""

    def shown(name: str) -> str:
        columns = quoted(stored_columns([name]))
        if name not in PER_AXIS:
            return columns
        return f"if(least({columns}) = greatest({columns}), {name}_w::TEXT, concat_ws('x', {columns}))"

    return ", ".join(f'{shown(name)} AS "{name}"' for name in names)


def _ordered(order: Order, limit: int | None) -> str:
    """The clauses for a subquery that is called `kept`."""
    keys = [
        f'kept."{column}" {"DESC" if descends else "ASC"}'
        for name, descends in order
        for column in stored_columns([name])
    ]
    return (f"ORDER BY {', '.join(keys)}" if keys else "") + ("" if limit is None else f" LIMIT {limit}")
