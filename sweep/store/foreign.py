"""Reading a file of rows that a spreadsheet or another program may have saved again.

Each reader yields at least one table, with those of our columns that the file has.
"""

import hashlib
import io
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from sweep.model.errors import BadInput, quote, suggest
from sweep.model.files import find_header, open_text
from sweep.model.roles import TENSORS
from sweep.model.verdict import Status
from sweep.store.export import open_parquet, unguard_formulas
from sweep.store.migration import todays_rows
from sweep.store.schema import FACT_COLUMNS, SCHEMA

_HEAD_CHARACTERS = 2**16
_BLOCK_BYTES = 2**22
_CHOICES = {"status": [status.value for status in Status], "tensor": list(TENSORS)}
_NEVER_EMPTY = ("case", "device", "tensor", "status", "failed", "known", "op", "dtype")
_KINDS = {pa.bool_(): "true or false", pa.int64(): "a whole number", pa.float64(): "a number"}


def read_parquet(path: Path) -> Iterator[pa.Table]:
    try:
        with open_parquet(path) as file:
            names = [name for name in file.schema_arrow.names if name in SCHEMA.names]
            if not names:
                raise _not_ours()
            yield from _conform(
                (pa.Table.from_batches([one]) for one in file.iter_batches(columns=names)), names
            )
    except (OSError, pa.ArrowException) as error:
        raise BadInput(f"it cannot be read ({error}); restore it from a copy") from None


def read_csv(path: Path) -> Iterator[pa.Table]:
    with open_text(path) as file:
        lines, encoding = io.StringIO(file.read(_HEAD_CHARACTERS)), file.encoding
    if not (found := find_header(lines, _is_our_header)):
        raise _not_ours()
    skipped, delimiter, header = found[0] + 1, found[1], _names(found[2])
    names = [name for name in header if name in SCHEMA.names]
    if doubled := [name for name in names if names.count(name) > 1]:
        raise BadInput(f"two columns are called {doubled[0]}; remove one")
    try:
        reader = pyarrow.csv.open_csv(
            pa.OSFile(os.fsencode(path)),
            pyarrow.csv.ReadOptions(
                skip_rows=skipped,
                column_names=header,
                encoding=encoding.removesuffix("-sig"),
                block_size=_BLOCK_BYTES,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                invalid_row_handler=lambda row: "error" if row.text.strip(f'{delimiter}" \t') else "skip",
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), include_columns=names),
        )
        yield from _conform((_tidy(pa.Table.from_batches([one]), delimiter) for one in reader), names)
    except (pa.ArrowInvalid, UnicodeError) as error:
        if "Empty CSV" not in str(error):
            raise BadInput(
                f"{str(error)[:200]}; save it whole and as UTF-8, or name the run's folder"
            ) from None
        yield SCHEMA.empty_table().select(names)


def _names(cells: Sequence[str]) -> list[str]:
    return ["_".join(cell.lower().split()) for cell in cells]


def _is_our_header(cells: Sequence[str]) -> bool:
    return bool(cells) and sum(name in SCHEMA.names for name in _names(cells)) >= min(2, len(cells))


def _not_ours() -> BadInput:
    return BadInput("it has none of sweep's columns; name a run's folder, or its parquet or CSV file")


def _tidy(table: pa.Table, delimiter: str) -> pa.Table:
    """Drop empty rows, and undo what a spreadsheet does to the cells."""
    columns, filled = {}, pa.scalar(False)
    for name, column in zip(table.column_names, unguard_formulas(table).columns, strict=True):
        bare = pc.utf8_trim_whitespace(column)
        has_text = pc.not_equal(bare, "")
        filled = pc.or_(filled, has_text)
        if SCHEMA.field(name).type == pa.int64():  # pandas writes 3.0 where some are missing
            bare = pc.replace_substring_regex(bare, "[.,]0$", "")
        elif SCHEMA.field(name).type == pa.float64() and delimiter == ";":
            bare = pc.replace_substring(bare, ",", ".")
        columns[name] = column if name == "message" else pc.if_else(has_text, bare, None)
    return pa.table(columns).filter(filled)


def _conform(tables: Iterable[pa.Table], names: Sequence[str]) -> Iterator[pa.Table]:
    yield _typed(SCHEMA.empty_table().select(names), 0)
    start = 0
    for table in tables:
        yield _typed(table, start)
        start += len(table)


def _typed(table: pa.Table, start: int) -> pa.Table:
    columns = {name: _column(table[name], name, start) for name in table.column_names}
    columns |= {
        name: columns[name].fill_null("")
        for name in ("message", "layers", "library_bug", "calls", "failed_call", "rerun", *FACT_COLUMNS)
        if name in columns
    }
    # A spreadsheet rounds hex digits that look like a number.
    if "digest" in columns:
        intact = pc.match_substring_regex(columns["digest"], "^[0-9a-f]{16}$")
        columns["digest"] = pc.if_else(intact, columns["digest"], None)
    if "case" in columns:
        lines = columns["case"].combine_chunks().dictionary_encode()
        ids = [hashlib.sha256(line.encode()).hexdigest()[:16] for line in lines.dictionary.to_pylist()]
        columns["case_id"] = pa.array(ids, pa.string()).take(lines.indices)
    return todays_rows(pa.table(columns))


def _column(column: pa.ChunkedArray, name: str, start: int) -> pa.ChunkedArray:
    kind = SCHEMA.field(name).type
    typed = _cast(column, kind)
    if typed is None:
        row = next(n for n in range(len(column)) if _cast(column.slice(n, 1), kind) is None)
        cure = f"use {_KINDS.get(kind, 'text')}"
    elif name in _NEVER_EMPTY and typed.null_count:
        row, cure = pc.index(typed.is_null(), True).as_py(), "fill it in, or remove the row"
    elif name in _CHOICES and (strays := set(typed.unique().to_pylist()) - set(_CHOICES[name])):
        row, cure = pc.index(typed, min(strays)).as_py(), suggest(min(strays), _CHOICES[name])
    else:
        return typed
    value = column[row].as_py()
    raise BadInput(
        f"row {start + row + 1} of the data: {name} is {'empty' if value is None else quote(value)}; {cure}"
    )


def _cast(column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray | None:
    try:
        return column.cast(kind)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None
