"""A CSV, TSV, .xlsx or parquet file with a column for each key."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from pathlib import Path

from sweep.cases.importers.cells import case_of_row, could_be_a_value, is_empty
from sweep.cases.importers.headings import RENAME, is_a_remark, is_header, keys_of, layer_column
from sweep.cases.importers.imported import Imported, Irrelevant, Skip
from sweep.cases.importers.miopen import commands_in
from sweep.cases.importers.workbook import sheets_of
from sweep.model.case import Case
from sweep.model.errors import BadInput, located, quote
from sweep.model.files import find_header, lines_of, open_text
from sweep.model.keys import DEFAULTS

TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".xlsx")
_LINES_BEFORE_A_HEADER = 50
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum", re.IGNORECASE)
_LONGEST_HEADER = 2**16
# A traceback's `input, weight, bias` is no header.
_INDENTED_CODE = re.compile(r"(^|:) {4}.*\w, \w")
_RULE = re.compile(r"[-:=+| ]*")
# So many rows that count up by one are numbered.
_NUMBERED_ROWS = 3
_MOST_DISTINCT_CELLS = 1000

Rows = Iterator[tuple[int, Sequence[str]]]


def find_delimiter(path: Path) -> tuple[int, str] | None:
    """The delimiter and the number of lines before the header, or None if it is no table."""
    with open_text(path) as file:
        head = [line[:_LONGEST_HEADER] for line in itertools.islice(lines_of(file), _LINES_BEFORE_A_HEADER)]
    is_named_so = path.suffix.lower() in TABLE_SUFFIXES
    if not is_named_so:
        head = ["" if _INDENTED_CODE.search(line) or commands_in(line) else line for line in head]
    for lenient in (False, True) if is_named_so else (False,):
        if header := find_header(head, partial(is_header, lenient=lenient)):
            return header[:2]
    return None


def read_csv(path: Path, skipped: int, delimiter: str, imported: Imported) -> None:
    with open_text(path) as file:
        lines: Iterator[str] = itertools.islice(lines_of(file), skipped, None)
        if delimiter == "|":
            lines = map(_without_markdown, lines)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            _read_from_header(reader, skipped, imported)
        except csv.Error as error:
            raise BadInput(f"line {skipped + reader.line_num}: {error}; check its quotes") from None


def _without_markdown(line: str) -> str:
    """The text around a table, its rules, and the marks of bold type and of code."""
    if ("|" not in line and not could_be_a_value(line)) or _RULE.fullmatch(line.strip()):
        return ""
    return "|".join(cell.strip().strip("*`") for cell in line.strip().split("|"))


def read_workbook(path: Path, imported: Imported) -> None:
    for name, rows in sheets_of(path):
        head = list(enumerate(rows[:_LINES_BEFORE_A_HEADER]))
        headers = [number for lenient in (False, True) for number, cells in head if is_header(cells, lenient)]
        if headers:
            with located(f"sheet {quote(name)}"):
                _read_from_header(iter(rows[headers[0] :]), headers[0], imported, f"sheet {quote(name)}, ")
        elif any(map(any, rows)):
            imported.remarks[f"Sheet {quote(name)} was left out, as no row of it names the keys."] = None


def _read_from_header(rows: Iterator[list[str]], skipped: int, imported: Imported, sheet: str = "") -> None:
    """A further header starts another table."""
    headings: list[str] = []

    def header_above(row: tuple[int, list[str]]) -> list[str]:
        nonlocal headings
        if not headings or (
            not any(cell.strip()[:1].isdigit() for cell in row[1]) and is_header(row[1], False)
        ):
            headings = [cell.strip() for cell in row[1]]
        return headings

    # As a spreadsheet numbers them.
    for header, table in itertools.groupby(enumerate(rows, skipped + 1), header_above):
        _read_rows(header, _of_width(len(header), itertools.islice(table, 1, None)), imported, sheet)


def _of_width(width: int, rows: Iterator[tuple[int, list[str]]]) -> Rows:
    for number, cells in rows:
        # A row's name may start with a hash too, as in #1.
        if cells and cells[0].startswith(("#", "```")) and not any(map(could_be_a_value, cells[1:])):
            continue
        if any(cell.strip() for cell in cells[width:]):
            cure = 'put quotes around a value with a comma in it, as in "(3, 5)", or write 3x5'
            raise BadInput(f"row {number} has more cells than the header; {cure}")
        yield number, cells + [""] * (width - len(cells))


def read_parquet(path: Path, imported: Imported) -> None:
    import pyarrow as pa
    import pyarrow.parquet

    def rows(file: pyarrow.parquet.ParquetFile, names: list[str]) -> Rows:
        keys = keys_of(names)
        places = [place for place, key in enumerate(keys) if key] + _doubtful_columns(names, keys)
        places += [] if (layer := layer_column(names)) in (None, *places) else [layer or 0]
        batches = (one.to_pylist() for one in file.iter_batches(2**12, columns=[names[n] for n in places]))
        for number, row in enumerate(itertools.chain.from_iterable(batches), 1):
            yield number, ["" if (value := row.get(name)) is None else str(value) for name in names]

    try:
        with path.open("rb") as source, pyarrow.parquet.ParquetFile(source) as file:
            _read_rows(file.schema_arrow.names, rows(file, file.schema_arrow.names), imported)
    except (OSError, pa.ArrowException) as error:
        raise BadInput(f"it cannot be read as parquet ({error}); save it again") from None


def _read_rows(headings: Sequence[str], rows: Rows, imported: Imported, sheet: str = "") -> None:
    keys = keys_of(headings)
    places = [place for place, key in enumerate(keys) if key]
    used = [headings[place] for place in places], [key for key in keys if key]
    imported.kinds["a table"] = None
    layer = layer_column(headings)
    ignored = [name for place, name in enumerate(headings) if name and not keys[place] and place != layer]
    if ignored and not _is_our_own(headings):
        imported.remarks[f"These columns are not keys of a case, and were left out: {', '.join(ignored)}"] = (
            None
        )

    @lru_cache(maxsize=2**12)
    def problem(cells: tuple[str, ...]) -> Case | Skip | None:
        try:
            case = case_of_row(*used, cells)
        except Skip as skip:
            return skip
        if case and "case" not in keys:
            for heading, key, cell in zip(*used, cells, strict=True):
                if key in DEFAULTS and is_empty(key, cell):
                    imported.remarks[
                        f"Where column {quote(heading)} has no value, the default was taken."
                    ] = None
        given = dict(zip(used[1], cells, strict=True))
        if case and ("fill" in given.get("case", "") or not is_empty("fill", given.get("fill", ""))):
            imported.with_a_fill.add(case)
        return case

    # The cells of each column that may be a key under a name that we do not know.
    doubtful: dict[int, Counter[str]] = {place: Counter() for place in _doubtful_columns(headings, keys)}
    for number, cells in rows:
        if _TOTAL.fullmatch(next(filter(None, cells), "").strip()):
            imported.add("a table", f"{sheet}row {number}", Irrelevant("it is a row of totals"))
            continue
        with located(f"row {number}"):
            if found := problem(tuple(cells[place] for place in places)):
                imported.add(
                    "a table", f"{sheet}row {number}", found, "" if layer is None else cells[layer].strip()
                )
        if found and not isinstance(found, Irrelevant):
            for place, seen in doubtful.items():
                if len(seen) < _MOST_DISTINCT_CELLS and not is_empty("", cells[place]):
                    seen[cells[place].strip()] += 1
    for place, seen in doubtful.items():
        values = list(filter(could_be_a_value, seen))
        if (
            values
            and 2 * sum(seen[cell] for cell in values) >= seen.total()
            and not (place == 0 and _count_up(values))
        ):
            raise BadInput(
                f"column {quote(headings[place] or place + 1)} holds values such as {quote(values[0])}, "
                f"so it may change the cases; {RENAME}"
            )


def _is_our_own(headings: Sequence[str]) -> bool:
    return "case_id" in headings or {"tensor", "status", "digest"} <= set(headings)


def _doubtful_columns(headings: Sequence[str], keys: Sequence[str | None]) -> list[int]:
    """A column of whole case lines leaves nothing for another to change, and sweep's own are known."""
    if _is_our_own(headings) or ("case" in keys and not any(key and "kernel" in key for key in keys)):
        return []
    unnamed_index = [0] if not headings[0] else []
    others = (place for place, key in enumerate(keys) if not key and place not in unnamed_index)
    return [place for place in others if not is_a_remark(headings[place])]


def _count_up(values: list[str]) -> bool:
    counts = ([str(start + n) for n in range(len(values))] for start in (0, 1))
    return len(values) >= _NUMBERED_ROWS and values in counts
