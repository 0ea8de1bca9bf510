"""One HTML file with its data, its style and Plotly inside."""

import base64
import hashlib
from collections import Counter
from importlib import resources
from typing import Any

import jinja2
import numpy as np
import pyarrow.compute as pc
from jinja2.utils import htmlsafe_json_dumps

import sweep
from sweep.model.errors import IncompleteRun
from sweep.model.job import Array
from sweep.model.text import counted, printable, shorten
from sweep.model.verdict import Status
from sweep.report.agreement import HEADING, agreement_rows, legend_of
from sweep.report.commands import case_options, quote_line
from sweep.report.html.charts import MOST_BINS, error_spread, heat_map
from sweep.report.overview import Overview
from sweep.report.rows import plain
from sweep.report.summary import NARROWED
from sweep.store.results import Results

_MOST_LISTED = 100
_LONGEST_TEXT = 400
_MOST_ROWS = 10_000
_MOST_BYTES = 2_500_000
_LONGEST_MESSAGE = 400
_KIND = ["device", "op", "tensor", "status"]
_SHOWN = ["case", "device", "tensor", "status", "error_ratio", "max_abs_diff", "n_diff", "message"]
# In the order of their claim to a place.
CLASSES = ("failing", "known", "unstable", "imprecise", "unsupported", "passing")


def html_page(overview: Overview) -> str:
    try:
        from plotly.offline import get_plotlyjs
    except ImportError:
        raise IncompleteRun("--html needs Plotly; install it with `pip install plotly`") from None
    results, summary = overview.results, overview.summary
    scripts = {"plotly": get_plotlyjs()} | {name: _own(f"{name}.js") for name in ("table", "charts")}
    worst_first = sorted(results.labels, key=lambda label: -summary.tallies[label].cases["failed"])
    data = {
        "table": excerpt(results),
        "options": [[label, case_options(label, results.manifest)] for label in results.labels],
        "heat": heat_map(results, worst_first),
        "spread": error_spread(results),
    }
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.filters |= {"counted": counted, "brief": lambda text: shorten(printable(text), _LONGEST_TEXT)}
    return environment.from_string(_own("page.html")).render(
        overview=overview,
        summary=summary,
        data=data,
        narrowed=NARROWED,
        against={"heading": HEADING, "legend": legend_of(summary.agreements)},
        pairs=[agreement_rows({pair: kinds}) for pair, kinds in summary.agreements.items() if kinds],
        style=_own("page.css"),
        scripts=scripts,
        # Only these may run, whatever else gets into the page.
        hashes=[base64.b64encode(hashlib.sha256(one.encode()).digest()).decode() for one in scripts.values()],
        most_listed=_MOST_LISTED,
        most_bins=MOST_BINS,
        version=sweep.__version__,
    )


def _own(name: str) -> str:
    return (resources.files(__package__) / name).read_text(encoding="utf-8")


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
