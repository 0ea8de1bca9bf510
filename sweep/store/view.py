"""The names by which people ask for columns: those of the files, and a case's keys as in its line."""

from collections.abc import Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from sweep.model.keys import AXES, AXIS_KEYS, axis_names
from sweep.store.schema import SCHEMA

# `kernel` is the case's key, as in every other command, so the files' column of that name needs another.
IMPLEMENTATION = "implementation"
PER_AXIS = (*AXIS_KEYS, "output_size")
NAMES = tuple(dict.fromkeys([*SCHEMA.names, *PER_AXIS, IMPLEMENTATION]))


def stored_columns(names: Iterable[str]) -> list[str]:
    """Those that the names are made from."""
    columns: list[str] = []
    for name in names:
        columns += (
            axis_names(name, len(AXES))
            if name in PER_AXIS
            else ["kernel" if name == IMPLEMENTATION else name]
        )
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
