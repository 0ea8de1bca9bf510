"""Writing results.parquet and results.csv."""

import json
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from sweep.store.schema import PLAIN_INTEGERS, SCHEMA

_ROWS_A_GROUP = 50_000
# Arrow converts each column of a batch by a call of its own, so its usual 1,024 rows are slow.
_CSV = pyarrow.csv.WriteOptions(batch_size=8192)
# A spreadsheet that splits on semicolons or tabs ignores our quotes, so a cell may start after any of these.
_FORMULA_START = r"""((?:^|[;\t\n\r])[\s"]*){}([=+\-@\x{{FF1D}}\x{{FF0B}}\x{{FF0D}}\x{{FF20}}])"""
_FREE_TEXT = (
    "case",
    "device",
    "platform",
    "message",
    "cause",
    "baseline",
    "kernel",
    "implementation",
    "layers",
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


@contextmanager
def open_parquet(path: Path) -> Iterator[pyarrow.parquet.ParquetFile]:
    """Given a name, Arrow takes `night:1/` for a URL and refuses what is not UTF-8."""
    with pa.OSFile(os.fsencode(path)) as source, pyarrow.parquet.ParquetFile(source) as file:
        yield file


def for_pandas(schema: pa.Schema) -> pa.Schema:
    """Without this note pandas reads a column of whole numbers as floats if one of them is missing."""
    columns = [
        {"name": name, "field_name": name, "pandas_type": "int64", "numpy_type": "Int64", "metadata": None}
        for name in schema.names
        if schema.field(name).type == pa.int64() and name not in PLAIN_INTEGERS
    ]
    return schema.with_metadata({"pandas": json.dumps({"index_columns": [], "columns": columns})})


def export(tables: Iterable[pa.Table], parquet: Path, csv: Path | None) -> None:
    with ExitStack() as stack:
        files = [stack.enter_context(replacing(path)) for path in (parquet, csv) if path]
        writer = stack.enter_context(
            pyarrow.parquet.ParquetWriter(files[0], for_pandas(SCHEMA), compression="zstd")
        )
        csv_writer = csv and stack.enter_context(pyarrow.csv.CSVWriter(files[1], SCHEMA, write_options=_CSV))
        # Arrow lets go of the GIL, so the two files are written side by side.
        helper = stack.enter_context(ThreadPoolExecutor(1))
        for group in regroup(tables):
            written = helper.submit(writer.write_table, group)
            if csv_writer:
                csv_writer.write_table(guard_formulas(group))
            written.result()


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
        if name.removeprefix("old_").removeprefix("new_") in _FREE_TEXT:
            # Once for each distinct text.
            encoded = table[name].combine_chunks().dictionary_encode()
            texts = encoded.dictionary
            for pattern, replacement in steps:
                texts = pc.replace_substring_regex(texts, pattern, replacement)
            table = table.set_column(number, name, texts.take(encoded.indices))
    return table


def write_whole(path: Path, data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)
