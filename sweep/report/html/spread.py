"""Histograms of each tensor's worst error over its rounding bound."""

from typing import Any

import numpy as np
import pyarrow.compute as pc

from sweep.model.keys import CHOICES
from sweep.store.results import Results

# Powers of ten. The outer bins take in all that lies beyond, and a ratio of just 1 is within the bound.
_EDGES = np.arange(-16, 17) / 4


def error_spread(results: Results) -> dict[str, Any]:
    """For each dtype and device: how many tensors have no error, and the bins of the others."""
    counts: dict[str, dict[str, Any]] = {dtype: {} for dtype in CHOICES["dtype"]}
    for table in results.tables(["device", "dtype", "error_ratio", "n_diff"]):
        frame = table.filter(pc.field("error_ratio").is_valid()).to_pandas()
        with np.errstate(divide="ignore"):
            bins = np.searchsorted(_EDGES[1:-1], np.log10(frame["error_ratio"])) + 1
        frame["bin"] = np.where(frame["n_diff"] == 0, 0, bins)
        for (dtype, label), some in frame.groupby(["dtype", "device"])["bin"]:
            earlier = counts.setdefault(dtype, {}).get(label, 0)
            counts[dtype][label] = earlier + np.bincount(some, minlength=len(_EDGES))
    return {
        "edges": _EDGES.tolist(),
        "dtypes": [
            {
                "name": dtype,
                "devices": [
                    {"label": label, "exact": int(some[label][0]), "bins": some[label][1:].tolist()}
                    for label in results.labels
                    if label in some
                ],
            }
            for dtype, some in counts.items()
            if some
        ],
    }
