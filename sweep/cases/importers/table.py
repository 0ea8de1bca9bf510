"""A CSV, TSV or parquet file with a column for each key."""

import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path

from sweep.cases.importers.cells import case_of_row, is_empty
from sweep.cases.importers.harvest import Harvest, Skip
from sweep.cases.importers.headings import is_header, keys_of
from sweep.cases.importers.text import lines_of, open_text
from sweep.model.case import Case
from sweep.model.errors import BadInput, located, quote
from sweep.model.keys import DEFAULTS

TABLE_SUFFIXES = (".csv", ".tsv", ".tab")
_LINES_BEFORE_A_HEADER = 50
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum", re.IGNORECASE)
_LONGEST_HEADER = 2**16

Rows = Iterator[tuple[int, Sequence[str]]]


def find_delimiter(path: Path) -> tuple[int, str] | None:
    """With the number of lines before the header. None if it is no table."""
    with open_text(path) as file:
        head = [line[:_LONGEST_HEADER] for line in itertools.islice(lines_of(file), _LINES_BEFORE_A_HEADER)]
    for lenient in (False, True) if path.suffix.lower() in TABLE_SUFFIXES else (False,):
        for (number, line), delimiter in itertools.product(enumerate(head), ",;\t|"):
            if is_header(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []), lenient):
                return number, delimiter
    return None


def read_csv(path: Path, skipped: int, delimiter: str, harvest: Harvest) -> None:
    with open_text(path) as file:
        lines = itertools.islice(lines_of(file), skipped, None)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            headings = [cell.strip() for cell in next(reader)]
            # As a spreadsheet numbers them.
            _read_rows(headings, _of_width(len(headings), enumerate(reader, skipped + 2)), harvest)
        except csv.Error as error:
            raise BadInput(f"line {skipped + reader.line_num}: {error}; check its quotes") from None


def _of_width(width: int, rows: Iterator[tuple[int, list[str]]]) -> Rows:
    for number, cells in rows:
        if cells and cells[0].startswith("#") and not any(cell.strip().isdecimal() for cell in cells):
            continue
        if any(cell.strip() for cell in cells[width:]):
            cure = 'put quotes around a value with a comma in it, as in "(3, 5)", or write 3x5'
            raise BadInput(f"row {number} has more cells than the header; {cure}")
        yield number, cells + [""] * (width - len(cells))


def read_parquet(path: Path, harvest: Harvest) -> None:
    import pyarrow as pa
    import pyarrow.parquet

    def rows(file: pyarrow.parquet.ParquetFile, names: list[str], keys: list[str | None]) -> Rows:
        used = [name for name, key in zip(names, keys, strict=True) if key]
        batches = (batch.to_pylist() for batch in file.iter_batches(2**12, columns=used))
        for number, row in enumerate(itertools.chain.from_iterable(batches), 1):
            yield number, ["" if (value := row.get(name)) is None else str(value) for name in names]

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            names = file.schema_arrow.names
            _read_rows(names, rows(file, names, keys_of(names)), harvest)
    except (OSError, pa.ArrowException) as error:
        raise BadInput(f"it cannot be read as parquet ({error}); save it again") from None


def _read_rows(headings: Sequence[str], rows: Rows, harvest: Harvest) -> None:
    keys = keys_of(headings)
    places = [place for place, key in enumerate(keys) if key]
    used = [headings[place] for place in places], [key for key in keys if key]
    harvest.kinds["a table"] = None
    ignored = [heading for heading, key in zip(headings, keys, strict=True) if heading and not key]
    if ignored and "case_id" not in headings:
        harvest.remarks[f"These columns are not keys of a case, and were left out: {', '.join(ignored)}"] = (
            None
        )

    @lru_cache(maxsize=2**12)
    def problem(cells: tuple[str, ...]) -> Case | Skip | None:
        try:
            case = case_of_row(*used, cells)
        except Skip as skip:
            return skip
        for heading, key, cell in zip(*used, cells, strict=True) if case and "case" not in keys else ():
            if key in DEFAULTS and is_empty(key, cell):
                harvest.remarks[f"Where column {quote(heading)} has no value, the default was taken."] = None
        return case

    for number, cells in rows:
        if cells and _TOTAL.fullmatch(cells[0].strip()):
            harvest.add("a table", f"row {number}", Skip("it is a row of totals"))
            continue
        with located(f"row {number}"):
            if found := problem(tuple(cells[place] for place in places)):
                harvest.add("a table", f"row {number}", found)
