"""The sheets of an .xlsx file, as rows of text."""

import warnings
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from sweep.cases.importers.cells import could_be_a_value
from sweep.model.errors import BadInput, quote

_MOST_CELLS = 10_000_000


def is_workbook(path: Path) -> bool:
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return "xl/workbook.xml" in archive.namelist()
    return False


def sheets_of(path: Path) -> Iterator[tuple[str, list[list[str]]]]:
    """The sheets with their names. A formula gives the value that the spreadsheet last showed."""
    values, formulas = _load(path, data_only=True), _load(path, data_only=False)
    for sheet in values.worksheets:
        # Its own bounds take in empty cells that only have a format, and it has no public way to the others.
        filled = [place for place, cell in formulas[sheet.title]._cells.items() if cell.value is not None]
        height, width = (max((place[axis] for place in filled), default=1) for axis in (0, 1))
        if height * width > _MOST_CELLS:
            raise BadInput(f"sheet {quote(sheet.title)} has over {_MOST_CELLS:,} cells; save it as CSV")
        rows = [
            [_text(cell, formulas[sheet.title]) for cell in row]
            for row in sheet.iter_rows(1, height, 1, width)
        ]
        # Merged cells hold their value only in the first. A title that spans the columns stays in that one.
        for block in (
            one for one in sheet.merged_cells.ranges if one.min_row <= height and one.min_col <= width
        ):
            text = rows[block.min_row - 1][block.min_col - 1]
            for row, column in (
                (row, column) for row, column in block.cells if row <= height and column <= width
            ):
                if column == block.min_col or could_be_a_value(text):
                    rows[row - 1][column - 1] = text
        yield sheet.title, rows


def _load(path: Path, data_only: bool) -> Any:
    try:
        import openpyxl
    except ImportError:
        raise BadInput("reading a workbook needs the openpyxl package; `pip install openpyxl`") from None
    try:
        # It warns of each feature of Excel's that it leaves out, such as data validation.
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            return openpyxl.load_workbook(file, data_only=data_only)
    except Exception as error:
        raise BadInput(f"it cannot be read as a workbook ({error}); save it again") from None


def _text(cell: Any, formulas: Any) -> str:
    """A formula that was never computed stays as it is, so that no key takes it for an empty cell."""
    never_computed = cell.value is None and cell.data_type == "n"
    value = formulas.cell(cell.row, cell.column).value if never_computed else cell.value
    return "" if value is None else str(value)
