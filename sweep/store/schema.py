"""The columns of a result. docs/results.md says what each means."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from sweep.model.keys import AXES, AXIS_KEYS, CHOICES, DEFAULTS, axis_names
from sweep.model.row import Row

_ARROW_TYPES: dict[object, pa.DataType] = {
    bool: pa.bool_(),
    int | None: pa.int64(),
    float | None: pa.float64(),
}


def _key_fields() -> list[tuple[str, pa.DataType]]:
    fields = []
    for key in (*DEFAULTS, "output_size"):
        kind = pa.string() if key in CHOICES else pa.bool_() if key == "bias" else pa.int64()
        names = axis_names(key, len(AXES)) if key in (*AXIS_KEYS, "output_size") else (key,)
        fields += [(name, kind) for name in names]
        if key == "padding":
            fields.append(("padding_mode", pa.string()))
    return fields


_VERDICT = pa.schema(
    (field.name, _ARROW_TYPES.get(field.type, pa.string())) for field in dataclasses.fields(Row)[1:]
)
_KEYS = pa.schema(_key_fields())
# The verdict comes before the keys, which the line already spells out for a reader.
ROW_SCHEMA = pa.schema([("case_id", pa.string()), ("case", pa.string()), *_VERDICT, *_KEYS])
# The size of the plan stands in every row, so that a file which has left its folder can tell what it lacks.
SCHEMA = ROW_SCHEMA.append(pa.field("case_count", pa.int64()))
# The whole numbers that are never missing.
PLAIN_INTEGERS = [field.name for field in _KEYS if field.type == pa.int64() and field.name in DEFAULTS]


def to_table(rows: Sequence[Row]) -> pa.Table:
    """With `case_count` empty, which only the run knows."""
    cases = {row.case.line: row.case for row in rows}
    numbers = {line: number for number, line in enumerate(cases)}
    places = pa.array([numbers[row.case.line] for row in rows], pa.int64())
    keys = _table([case.flat() for case in cases.values()], _KEYS)
    columns = [
        pa.array([case.id for case in cases.values()], pa.string()).take(places),
        pa.array(cases, pa.string()).take(places),
        *_table([vars(row) for row in rows], _VERDICT).columns,
        *keys.take(places).columns,
        pa.nulls(len(rows), pa.int64()),
    ]
    return pa.Table.from_arrays(columns, schema=SCHEMA)


def _table(records: list[dict[str, Any]], schema: pa.Schema) -> pa.Table:
    """Through a struct, so that Arrow walks the records itself."""
    return pa.Table.from_struct_array(pa.array(records, pa.struct(schema)))
