"""The columns of a result. docs/reference.md says what each means."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from sweep.model.keys import KEY_COLUMNS, KEYS
from sweep.model.notes import TAGGED, Fact, Note, in_words
from sweep.model.text import shorten
from sweep.model.verdict import Verdict

_LONGEST_MESSAGE = 2500
_ARROW_TYPES: dict[object, pa.DataType] = {
    bool: pa.bool_(),
    int: pa.int64(),
    int | None: pa.int64(),
    float | None: pa.float64(),
}


def _schema(types: Mapping[str, object]) -> pa.Schema:
    return pa.schema((name, _ARROW_TYPES.get(kind, pa.string())) for name, kind in types.items())


_FIELDS = {
    "message" if name == "notes" else name: Verdict.__annotations__[name] for name in Verdict._fields[1:]
}
# What a row's notes say, in a form that programs can rely on.
FACT_COLUMNS = ("cause", "notes", "breaks_case")
_VERDICT = _schema(_FIELDS | dict.fromkeys(FACT_COLUMNS, str))
_KEYS = _schema(KEY_COLUMNS)
LATER_KEYS = [key for key in KEYS.values() if key.feature or key.is_later]
# The size of the plan stands in every row, so that a file which has left its folder can tell what it lacks.
_ALL = pa.schema(
    [("case_id", pa.string()), ("case", pa.string()), *_VERDICT, *_KEYS, ("case_count", pa.int64())]
)
# Columns that were added later go last, so that the others keep their places in the CSV.
_NEWEST = [
    "layers",
    "library_bug",
    "calls",
    "failed_call",
    "bias_layout",
    "addend_quantization",
    "relative_error",
    "rerun",
]
_LATER = [*FACT_COLUMNS, *(name for key in LATER_KEYS for name in key.columns() if name not in _NEWEST)]
_LATER += _NEWEST
SCHEMA = pa.schema(map(_ALL.field, [*(name for name in _ALL.names if name not in _LATER), *_LATER]))
# The whole numbers that are never missing.
PLAIN_INTEGERS = [name for name, kind in KEY_COLUMNS.items() if kind is int and name in KEYS]


def to_table(rows: Sequence[Verdict]) -> pa.Table:
    """`case_count` stays empty, as only the run knows it."""
    cases = {row.case.line: row.case for row in rows}
    numbers = {line: number for number, line in enumerate(cases)}
    places = pa.array([numbers[row.case.line] for row in rows], pa.int64())
    columns = [
        pa.array([case.id for case in cases.values()], pa.string()).take(places),
        pa.array(cases, pa.string()).take(places),
        *_table([row._asdict() | columns_of_notes(row.notes) for row in rows], _VERDICT).columns,
        *_table([case.flat() for case in cases.values()], _KEYS).take(places).columns,
        pa.nulls(len(rows), pa.int64()),
    ]
    return pa.Table.from_arrays(columns, schema=_ALL).select(SCHEMA.names)


def with_case_count(table: pa.Table, cases: int) -> pa.Table:
    """The table with its columns in today's order. Only the manifest is sure to tell the plan's size."""
    columns = dict(zip(table.column_names, table.columns, strict=True))
    columns["case_count"] = pa.repeat(cases, len(table))
    return pa.table({name: columns[name] for name in SCHEMA.names if name in columns})


def columns_of_notes(notes: Sequence[Note]) -> dict[str, str]:
    if not notes:
        return {"message": "", "notes": "", "breaks_case": ""}
    details = dict(notes)
    return {
        "message": shorten(in_words(notes), _LONGEST_MESSAGE),
        "notes": " ".join(fact.tag for fact in TAGGED if fact in details),
        "breaks_case": details[Fact.BREAKS_CASE]["case"] if Fact.BREAKS_CASE in details else "",
    }


def _table(records: list[dict[str, Any]], schema: pa.Schema) -> pa.Table:
    """It goes through a struct, so that Arrow walks the records itself."""
    return pa.Table.from_struct_array(pa.array(records, pa.struct(schema)))
