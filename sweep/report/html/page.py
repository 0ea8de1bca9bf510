"""One HTML file with its data, its style and Plotly inside."""

import base64
import hashlib
from importlib import resources

import jinja2

import sweep
from sweep.model.errors import IncompleteRun
from sweep.model.text import counted, printable, shorten
from sweep.report.commands import case_options
from sweep.report.html.charts import MOST_BINS, error_spread, heat_map
from sweep.report.html.excerpt import excerpt
from sweep.report.overview import Overview

_MOST_LISTED = 100
_LONGEST_TEXT = 400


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
