"""One HTML file with its data, its style and Plotly inside."""

import base64
import hashlib
from collections import Counter
from importlib import resources
from typing import Any

import jinja2
from jinja2.utils import htmlsafe_json_dumps

import sweep
from sweep.model.errors import IncompleteRun
from sweep.model.text import counted, printable, shorten
from sweep.report.agreement import HEADING, agreement_rows, legend_of
from sweep.report.commands import case_options, quote_line
from sweep.report.html.charts import MOST_BINS, along_the_layers, error_spread, heat_map
from sweep.report.overview import Overview
from sweep.report.rows import plain
from sweep.report.summary import NARROWED
from sweep.store.results import Results

_MOST_LISTED = 100
_LONGEST_TEXT = 400
_MOST_ROWS = 10_000
_MOST_BYTES = 2_500_000
_LONGEST_MESSAGE = 400
_KIND = "device, op, tensor, status"
_SHOWN = ["case", "device", "tensor", "status", "error_ratio", "max_abs_diff", "n_diff", "message"]
# In the order of their claim to a place.
CLASSES = {
    "failing": "failed",
    "known": "known",
    "unstable": "unstable",
    "imprecise": "status = 'imprecise'",
    "unsupported": "status = 'unsupported'",
    "passing": "true",
}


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
        "layers": along_the_layers(summary.on_real_tensors),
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
    """Within a class the kinds of row take turns, so that a flood of one bug cannot hide another.

    Passing rows go by their error instead.
    """
    source = results.source(*_SHOWN, "op", "failed", "known", "unstable")
    classes = " ".join(f"WHEN {condition} THEN {number}" for number, condition in enumerate(CLASSES.values()))
    classed, passing = f"(SELECT *, CASE {classes} END AS class FROM {source})", len(CLASSES) - 1
    totals = results.records(f"SELECT class, count(*) AS rows FROM {classed} GROUP BY class ORDER BY class")
    chosen = results.records(f"""
        SELECT * FROM (
            SELECT place, class, row_number() OVER (PARTITION BY class, {_KIND} ORDER BY place) AS turn
            FROM {classed} WHERE class < {passing}
            UNION ALL SELECT place, class, -coalesce(error_ratio, 0) FROM {classed} WHERE class = {passing}
            ORDER BY class, turn, place LIMIT {_MOST_ROWS}
        ) JOIN {source} USING (place) ORDER BY class, turn, place""")
    rows, size = [], 0
    for row in chosen:
        row |= {
            "case": quote_line(row["case"]),
            "message": shorten(printable(row["message"]), _LONGEST_MESSAGE),
        }
        cells = [row["class"], *(plain(_rounded(row[name])) for name in _SHOWN)]
        size += len(htmlsafe_json_dumps(cells))
        if size > _MOST_BYTES:
            break
        rows.append(cells)
    shown = Counter(row[0] for row in rows)
    left_out = {list(CLASSES)[one["class"]]: one["rows"] - shown[one["class"]] for one in totals}
    return {
        "columns": ["class", *_SHOWN],
        "classes": list(CLASSES),
        "rows": rows,
        "left_out": {name: count for name, count in left_out.items() if count},
    }


def _rounded(value: Any) -> Any:
    return float(f"{value:.4g}") if isinstance(value, float) else value
