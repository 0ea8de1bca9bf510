"""The rows of the page's table, column by column and compressed."""

import base64
import gzip
import json
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sweep.model.keys import KEY_COLUMNS, PER_AXIS
from sweep.model.kinds import axis_names
from sweep.model.text import printable, shorten
from sweep.report.rows import plain
from sweep.store.query import IMPLEMENTATION
from sweep.store.results import Results
from sweep.store.rows import quoted

MOST_ROWS = 200_000
_LONGEST_MESSAGE = 400
_KIND = "device, op, tensor, status"
_OF_A_ROW = (
    *("case", "case_number", "layers", "device", "tensor", "status", "failed", "known", "unstable", "weak"),
    *("rerun", "cause", "message", "library_bug", "kernel", "relative_error", "error_ratio", "n_diff"),
    *("n_over_tolerance", "max_abs_diff", "digest"),
    *("baseline", "baseline_n_over_tolerance", "baseline_max_abs_diff"),
)
# In the order of their claim to a place.
_CLASSES = {
    "failing": "failed",
    "known": "known",
    "unstable": "unstable",
    "imprecise": "status = 'imprecise'",
    "passing": "status <> 'unsupported'",
    "unsupported": "true",
}


def table_data(results: Results) -> dict[str, Any]:
    """If not all rows fit, the kinds of row take turns, so that a flood of one bug cannot hide another."""
    names = [name for name in (*_OF_A_ROW, *KEY_COLUMNS) if name in results.columns]
    narrow = results.source("device", "op", "tensor", "status", "failed", "known", "unstable", "error_ratio")
    classes = " ".join(
        f"WHEN {condition} THEN {number}" for number, condition in enumerate(_CLASSES.values())
    )
    classed = f"(SELECT *, CASE {classes} END AS class FROM {narrow})"
    chosen = results.keep(f"""
        SELECT place, class FROM {classed} ORDER BY class,
            row_number() OVER (PARTITION BY class, {_KIND} ORDER BY error_ratio DESC, place), place
        LIMIT {MOST_ROWS}""")
    left_out = results.records(f"""
        SELECT class, count(*) AS rows FROM {classed} ANTI JOIN {chosen} USING (place)
        GROUP BY ALL ORDER BY class""")
    rows = f"{chosen} JOIN {results.source(*names)} USING (place)"
    tables = list(results.stream(f"SELECT {quoted(names)} FROM {rows} ORDER BY class, place"))
    columns = {
        IMPLEMENTATION if name == "kernel" else name: _encoded(name, pa.concat_tables(tables)[name])
        if tables
        else [[], []]
        for name in names
    }
    return {
        "packed": base64.b64encode(
            gzip.compress(json.dumps(columns, separators=(",", ":")).encode(), 6, mtime=0)
        ).decode(),
        "axes": {name: axis_names(name) for name in PER_AXIS},
        "left_out": {list(_CLASSES)[one["class"]]: one["rows"] for one in left_out},
    }


def _encoded(name: str, column: pa.ChunkedArray) -> list[list[Any]]:
    """Its distinct values, and each row's place among them."""
    encoded = pc.dictionary_encode(column.combine_chunks(), null_encoding="encode")
    values = encoded.dictionary.to_pylist()
    if name == "digest":  # only whether two are equal matters
        values = [None if one is None else number for number, one in enumerate(values)]
    elif name == "message":
        values = [shorten(printable(one), _LONGEST_MESSAGE) for one in values]
    return [list(map(plain, values)), encoded.indices.to_pylist()]
