"""The page's counts, each with the filter that picks its rows. filter.js reads these."""

import re
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import quote

from sweep.report.agreement import agreement_rows, kinds_worst_first
from sweep.store.agreement import BEYOND, IDENTICAL, UNMEASURED, WITHIN, Agreement, ResultKind

_AGREEMENTS = {IDENTICAL: "identical", WITHIN: "within", BEYOND: "beyond", UNMEASURED: "unmeasured"}
_OF_CASES = {"cases": "", "failing": " failed", "known": " known"}


class Cell(NamedTuple):
    text: str
    filter: str = ""


def filter_of(**values: object) -> str:
    def written(value: str) -> str:
        return (
            value
            if re.fullmatch(r"[\w.+/:-]+", value, re.ASCII)
            else '"' + re.sub(r'["\\]', r"\\\g<0>", value) + '"'
        )

    return " ".join(f"{name}={written(str(value))}" for name, value in values.items())


def address_of(filter: str, count: object) -> str:
    return f"#rows={quote(filter, safe='', errors='replace')}&of={quote(str(count))}"


def status_cells(rows: Sequence[Sequence[str]]) -> list[list[Cell]]:
    def cell(device: str, name: str, text: str) -> Cell:
        if name in ("device", "platform") or text == "0":
            return Cell(text)
        return Cell(text, filter_of(device=device) + _OF_CASES.get(name, f" status={name}"))

    return [[cell(row[0], *one) for one in zip(rows[0], row, strict=True)] for row in rows[1:]]


def kernel_cells(rows: Sequence[Sequence[str]]) -> list[list[Cell]]:
    def cell(row: Sequence[str], name: str, text: str) -> Cell:
        own = filter_of(device=row[0], implementation=row[1], tensor=row[2])
        return Cell(text, own + _OF_CASES[name] if name in _OF_CASES and text != "0" else "")

    return [[cell(row, *one) for one in zip(rows[0], row, strict=True)] for row in rows[1:]]


def pair_cells(
    pair: tuple[str, str], kinds: dict[ResultKind, Agreement]
) -> tuple[list[str], list[list[Cell]]]:
    """The header, and the rows: one for all the results, and then one for each kind."""
    header, *rows = agreement_rows({pair: kinds})

    def cell(kind: ResultKind | None, name: str, text: str) -> Cell:
        if name not in _AGREEMENTS or text == "0":
            return Cell(text)
        return Cell(
            text,
            filter_of(
                device=pair[0],
                against=pair[1],
                agreement=_AGREEMENTS[name],
                **(kind._asdict() if kind else {}),
            ),
        )

    each = zip([None, *kinds_worst_first(kinds)], rows, strict=True)
    return header, [[cell(kind, *one) for one in zip(header, row, strict=True)] for kind, row in each]
