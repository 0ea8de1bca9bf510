"""The rows that the page holds: all of a small run, and the most telling of a large one."""

from collections import Counter
from typing import Any

import numpy as np
import pyarrow.compute as pc
from jinja2.utils import htmlsafe_json_dumps

from sweep.model.job import Array
from sweep.model.row import Status
from sweep.model.text import printable, shorten
from sweep.report.commands import quote_line
from sweep.report.rows import plain
from sweep.store.results import Results

_MOST_ROWS = 10_000
_MOST_BYTES = 2_500_000
_LONGEST_MESSAGE = 400
_KIND = ["device", "op", "tensor", "status"]
_SHOWN = ["case", "device", "tensor", "status", "error_ratio", "max_abs_diff", "n_diff", "message"]
# In the order of their claim to a place.
CLASSES = ("failing", "known", "unstable", "imprecise", "unsupported", "passing")


def excerpt(results: Results) -> dict[str, Any]:
    numbers, classes, totals = _choose(results)
    rows, size = [], 0
    for row, kind in zip(results.take(numbers, _SHOWN).to_pylist(), classes.tolist(), strict=True):
        row |= {
            "case": quote_line(row["case"]),
            "message": shorten(printable(row["message"]), _LONGEST_MESSAGE),
        }
        cells = [kind, *(plain(_rounded(row[name])) for name in _SHOWN)]
        size += len(htmlsafe_json_dumps(cells))
        if size > _MOST_BYTES:
            break
        rows.append(cells)
    shown = Counter(row[0] for row in rows)
    left_out = {name: int(totals[kind]) - shown[kind] for kind, name in enumerate(CLASSES)}
    return {
        "columns": ["class", *_SHOWN],
        "classes": CLASSES,
        "rows": rows,
        "left_out": {name: count for name, count in left_out.items() if count},
    }


def _rounded(value: Any) -> Any:
    return float(f"{value:.4g}") if isinstance(value, float) else value


def _choose(results: Results) -> tuple[Array, Array, Array]:
    """Within a class the kinds of row take turns, so that a flood of one bug cannot hide another.

    Passing rows go by their error instead. Gives the rows' places, their classes, and the size of each class.
    """
    kept, totals, start = np.zeros((3, 0)), np.zeros(len(CLASSES), int), 0
    seen: Counter[tuple[Any, ...]] = Counter()
    for table in results.tables([*_KIND, "failed", "known", "unstable", "error_ratio"]):
        flags = [table[name].fill_null(False).to_numpy() for name in ("failed", "known", "unstable")]
        flags += [
            pc.equal(table["status"], one.value).to_numpy() for one in (Status.IMPRECISE, Status.UNSUPPORTED)
        ]
        classes = np.select(flags, range(len(flags)), len(flags))
        turns = -np.nan_to_num(table["error_ratio"].to_numpy())
        notable = np.flatnonzero(classes < len(flags))
        frame = table.select(_KIND).take(notable).to_pandas().assign(kind=classes[notable])
        for key, places in frame.groupby([*_KIND, "kind"]).indices.items():
            turns[notable[places]] = seen[key] + np.arange(len(places))
            seen[key] += len(places)
        kept = np.hstack([kept, [start + np.arange(len(table)), turns, classes]])
        kept = kept[:, np.lexsort(kept)[:_MOST_ROWS]]
        totals += np.bincount(classes, minlength=len(CLASSES))
        start += len(table)
    return kept[0].astype(int), kept[2].astype(int), totals
