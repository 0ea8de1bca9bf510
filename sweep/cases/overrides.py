"""Turning a config's grids and listed cases into grids to enumerate, with `--set` applied."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from sweep.cases.config import GridTable
from sweep.cases.grid import Alternatives, Grid
from sweep.model.case import Case
from sweep.model.errors import BadInput, quote
from sweep.model.keys import KEYS, ONE_AXIS_KEYS, RANKS
from sweep.model.kinds import axis_names

Overrides = Mapping[str, Alternatives]

_LIST_OF_WORDS = re.compile(r"\[?(\w[\w+]*(?: *, *\w[\w+]*)+)\]?")


def read_overrides(assignments: Mapping[str, Any]) -> Overrides:
    overrides = {}
    for key, written in assignments.items():
        origin = f"--set {quote(f'{key}={written}')}"
        if key == "where":
            raise BadInput(f"{origin}: where is no key of a case; filter with --where")
        words = _LIST_OF_WORDS.fullmatch(written) if isinstance(written, str) else None
        overrides[key] = Alternatives.read(key, words[1].split(",") if words else written, origin)
    return overrides


def grids_of(table: GridTable, overrides: Overrides) -> Iterator[Grid]:
    """One grid for each of the table's ops."""
    # Setting `kernel` also replaces the table's `kernel_h` and `kernel_w`.
    kept = {key: value for key, value in table.keys.items() if ONE_AXIS_KEYS.get(key) not in overrides}
    keys = {**kept, **overrides}
    if "op" not in keys:
        raise BadInput(f'{table.origin}: op is missing; add it, as in op = "conv2d"')
    if keys["op"].names:
        raise BadInput(f"{keys['op'].origin}: op cannot depend on other keys; list the ops by name")
    ops = dict.fromkeys(keys["op"].values({}))
    if ops and "op" not in overrides:
        check_axes(table.keys, ops)
    for op in ops:
        yield Grid(op, keys, table.where, table.origin)


def check_axes(keys: Mapping[str, Alternatives], ops: Iterable[str]) -> None:
    """Refuse a key such as kernel_d where it would change nothing."""
    rank = max(RANKS[op] for op in ops)
    for key, written in keys.items():
        if key in ONE_AXIS_KEYS and key not in axis_names(ONE_AXIS_KEYS[key], rank):
            raise BadInput(f"{written.origin}: none of the ops has that axis; remove the key")


def table_of(case: Case, origin: str) -> GridTable:
    """A listed case as a grid of one, so that `--set` means the same for both."""
    keys = {}
    for key in KEYS:
        if (value := getattr(case, key)) is None:  # it follows another key
            continue
        square = isinstance(value, tuple) and len(set(value)) == 1
        keys[key] = Alternatives(key, f"{origin}: {case}", (value[0] if square else value,))
    return GridTable(f"{origin}: {case}", keys)
