"""Plotly's script, set to start only the kinds of chart that the page draws."""

import re

from sweep.model.errors import IncompleteRun

_MODULE = r"var ([\w$]+)=[\w$]+\(\([\w$,]*\)=>\{(?:\"use strict\";)?[\w$]+\.exports="
_HEATMAP = re.compile(_MODULE + r'\{[^{}]*moduleType:"trace",name:"heatmap"')


def plotly_script() -> str:
    try:
        from plotly.offline import get_plotlyjs
    except ImportError:
        raise IncompleteRun("--html needs Plotly; install it with `pip install plotly`") from None
    return _only_heat_maps(str(get_plotlyjs()))


def _only_heat_maps(script: str) -> str:
    """Starting all its other kinds takes a second. Scatter plots are part of its core.

    The package has only the full bundle. One of another build than expected stays as it is.
    """
    heatmap = _HEATMAP.search(script)
    entry = heatmap and re.search(_MODULE + re.escape(heatmap[1]) + r"\(\)", script)
    if not entry:
        return script
    traces = rf"\.register\(\[(?:[\w$]+\(\),)+{re.escape(entry[1])}\(\)(?:,[\w$]+\(\))+\]\)"
    return re.sub(traces, lambda _: f".register([{entry[1]}()])", script, count=1)
