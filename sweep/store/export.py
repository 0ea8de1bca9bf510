"""Writing results.parquet and results.csv."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from sweep.store.schema import SCHEMA

_ROWS_A_GROUP = 50_000
# A spreadsheet that splits on semicolons or tabs ignores our quotes, so a cell may start after any of these.
_FORMULA_START = r"""((?:^|[;\t\n\r])[\s"]*){}([=+\-@\x{{FF1D}}\x{{FF0B}}\x{{FF0D}}\x{{FF20}}])"""
_FREE_TEXT = (
    "case",
    "device",
    "platform",
    "message",
    "baseline",
    "kernel",
    "implementation",
    "old_device",
    "new_device",
    "old_message",
    "new_message",
)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """The file appears whole or not at all."""
    temporary = path.with_name(f".{path.name}.part")
    try:
        with temporary.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def export(tables: Iterable[pa.Table], parquet: Path, csv: Path) -> None:
    with (
        replacing(parquet) as parquet_file,
        replacing(csv) as csv_file,
        pyarrow.parquet.ParquetWriter(parquet_file, SCHEMA, compression="zstd") as parquet_writer,
        pyarrow.csv.CSVWriter(csv_file, SCHEMA) as csv_writer,
    ):
        for group in regroup(tables):
            parquet_writer.write_table(group)
            csv_writer.write_table(guard_formulas(group))


def regroup(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    group, rows = [], 0
    for table in tables:
        group.append(table)
        rows += len(table)
        if rows >= _ROWS_A_GROUP:
            yield pa.concat_tables(group).combine_chunks()
            group, rows = [], 0
    if rows:
        yield pa.concat_tables(group).combine_chunks()


def guard_formulas(table: pa.Table) -> pa.Table:
    return _replace(table, [(_FORMULA_START.format(""), r"\1'\2"), (r"^([\t\r])", r"'\1")])


def unguard_formulas(table: pa.Table) -> pa.Table:
    return _replace(table, [(r"^'([\t\r])", r"\1"), (_FORMULA_START.format("'"), r"\1\2")])


def _replace(table: pa.Table, steps: list[tuple[str, str]]) -> pa.Table:
    for number, name in enumerate(table.column_names):
        for pattern, replacement in steps if name in _FREE_TEXT else ():
            table = table.set_column(
                number, name, pc.replace_substring_regex(table[name], pattern, replacement)
            )
    return table
