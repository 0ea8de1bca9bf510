"""One HTML file with its data, its style and Plotly inside."""

import base64
import hashlib
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2

import sweep
from sweep.model.errors import IncompleteRun
from sweep.model.keys import CHOICES
from sweep.model.roles import TENSORS
from sweep.model.text import counted, printable, shorten
from sweep.model.verdict import Status
from sweep.report.agreement import HEADING, legend_of
from sweep.report.commands import case_options
from sweep.report.history import history_chart
from sweep.report.html import links
from sweep.report.html.charts import MOST_BINS, along_the_layers, error_spread, heat_map
from sweep.report.html.table_data import table_data
from sweep.report.overview import Overview
from sweep.report.summary import NARROWED
from sweep.store.history import history_folder, open_history

_MOST_LISTED = 100
_LONGEST_TEXT = 400
_MOST_NIGHTS = 90


def html_page(overview: Overview) -> str:
    try:
        from plotly.offline import get_plotlyjs
    except ImportError:
        raise IncompleteRun("--html needs Plotly; install it with `pip install plotly`") from None
    results, summary = overview.results, overview.summary
    scripts = {"plotly": get_plotlyjs()} | {
        name: _own(f"{name}.js") for name in ("filter", "table", "charts")
    }
    worst_first = sorted(results.labels, key=lambda label: -summary.tallies[label].cases["failed"])
    data = {
        "table": (table := table_data(results)),
        "is_whole": not table["left_out"],
        "choices": {**CHOICES, "status": list(map(str, Status)), "tensor": TENSORS, "device": results.labels},
        "findings": [
            {"device": one["device"], "tensors": one["tensors"], "cases": one["case_numbers"]}
            for one in overview.findings
        ],
        "nights": _nights(overview.state),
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
    environment.globals |= {"filter_of": links.filter_of, "address_of": links.address_of}
    return environment.from_string(_own("page.html")).render(
        overview=overview,
        summary=summary,
        data=data,
        narrowed=NARROWED,
        against={"heading": HEADING, "legend": legend_of(summary.agreements)},
        pairs=[links.pair_cells(pair, kinds) for pair, kinds in summary.agreements.items() if kinds],
        statuses=links.status_cells(summary.status_rows()),
        kernels=links.kernel_cells(overview.kernels[: 10 * _MOST_LISTED]),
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


def _nights(state: Path | None) -> dict[str, Any] | None:
    if not (state and history_folder(state).is_dir()):
        return None
    with open_history(state, _MOST_NIGHTS) as history:
        return history_chart(history) if len(history.manifests) > 1 else None
