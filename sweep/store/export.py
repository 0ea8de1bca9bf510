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
_FORMULA_START = r"""((?:^|[;\t\n\r])[\s"]*)([=+\-@\x{FF1D}\x{FF0B}\x{FF0D}\x{FF20}])"""
_FREE_TEXT = ("device", "platform", "message", "baseline", "kernel")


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
        for group in _regroup(tables):
            parquet_writer.write_table(group)
            csv_writer.write_table(_without_formulas(group))


def _regroup(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    group, rows = [], 0
    for table in tables:
        group.append(table)
        rows += len(table)
        if rows >= _ROWS_A_GROUP:
            yield pa.concat_tables(group).combine_chunks()
            group, rows = [], 0
    if rows:
        yield pa.concat_tables(group).combine_chunks()


def _without_formulas(table: pa.Table) -> pa.Table:
    for name in _FREE_TEXT:
        quoted = pc.replace_substring_regex(table[name], _FORMULA_START, r"\1'\2")
        quoted = pc.replace_substring_regex(quoted, r"^([\t\r])", r"'\1")
        table = table.set_column(SCHEMA.get_field_index(name), name, quoted)
    return table
