"""Tables of rows as text for people, as CSV and as JSON."""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.csv

from sweep.model.text import format_table, one_line, shorten
from sweep.store.export import guard_formulas

_LONGEST_MESSAGE, _FEW_COLUMNS = 100, 3
_ROWS_AT_ONCE = 4096


def row_lines(format: str, names: Sequence[str], tables: Iterable[pa.Table]) -> Iterable[str]:
    pieces = (
        one.slice(start, _ROWS_AT_ONCE) for one in tables for start in range(0, len(one), _ROWS_AT_ONCE)
    )
    return {"table": _table, "csv": _csv, "json": _json}[format](names, pieces)


def plain(value: Any) -> Any:
    """JSON has no infinity and no NaN, so they are text: inf, -inf and nan."""
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _table(names: Sequence[str], tables: Iterable[pa.Table]) -> Iterable[str]:
    rows = [row for table in tables for row in table.to_pylist()]
    texts = [n for n, name in enumerate(names) if not any(type(row[name]) in (int, float) for row in rows)]
    room = _LONGEST_MESSAGE * (1 if len(names) > _FEW_COLUMNS else 4)
    return format_table(
        [names, *([_cell(name, row[name], room) for name in names] for row in rows)], left=texts
    )


def _cell(name: str, value: Any, room: int) -> str:
    if isinstance(value, str):
        return shorten(one_line(value), room) if name == "message" else one_line(value)
    return "" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value).lower()


def _csv(names: Sequence[str], tables: Iterable[pa.Table]) -> Iterator[str]:
    yield ",".join(names)
    for table in tables:
        sink = pa.BufferOutputStream()
        pyarrow.csv.write_csv(guard_formulas(table), sink, pyarrow.csv.WriteOptions(include_header=False))
        yield sink.getvalue().to_pybytes().decode().removesuffix("\n")


def _json(names: Sequence[str], tables: Iterable[pa.Table]) -> Iterator[str]:
    held = "["
    for table in tables:
        yield held if held == "[" else held + ","
        held = ",\n".join(json.dumps({name: plain(row[name]) for name in names}) for row in table.to_pylist())
    yield from (held, "]")
