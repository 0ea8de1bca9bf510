"""The counts behind the page's heat map and histograms, over all of a run's rows."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sweep.model.job import Array
from sweep.model.keys import CHOICES, KEY_COLUMNS
from sweep.report.html.links import filter_of
from sweep.report.network import NetworkReport
from sweep.report.rows import plain
from sweep.store.results import Results
from sweep.store.rows import CASE_KEY, quoted

MOST_BINS = 24
_KEYS = (*KEY_COLUMNS, "device")
_MOST_CELLS = 400_000
# Of its cases, a cell counts all, those that fail the run, and those that fail only in a known way.
_FIGURES = 3
# Powers of ten. The outer bins take in all that lies beyond, and a ratio of just 1 is within the bound.
_EDGES = np.arange(-16, 17) / 4


@dataclass(frozen=True)
class _Axis:
    """Many numbers share bins. The last bin is for an op that lacks the key."""

    name: str
    values: pa.Array
    bin_of_value: Array
    labels: list[str]
    # What picks each bin's rows in the page's table.
    filters: list[str]

    @classmethod
    def of(cls, name: str, found: set[Any]) -> "_Axis":
        values = sorted(found - {None})
        numeric = type(values[0]) is int
        bins = np.array_split(np.arange(len(values)), min(len(values), MOST_BINS) if numeric else len(values))
        labels = [" to ".join(dict.fromkeys(map(_word, (values[one[0]], values[one[-1]])))) for one in bins]
        bin_of_value = np.repeat(np.arange(len(bins) + 1), [*map(len, bins), 1])
        ends = [(values[one[0]], values[one[-1]]) for one in bins]
        filters = [f"{name}>={a} {name}<={b}" if a != b else filter_of(**{name: _word(a)}) for a, b in ends]
        if None in found:
            labels, filters = [*labels, "none"], [*filters, f"{name}=none"]
        return cls(name, pa.array(values), bin_of_value, labels, filters)

    def codes(self, column: pa.ChunkedArray) -> Array:
        codes: Array = self.bin_of_value[
            pc.index_in(column, self.values).fill_null(len(self.values)).to_numpy()
        ]
        return codes


def heat_map(results: Results, labels: Sequence[str]) -> dict[str, Any]:
    """The first layer is of all devices together. Those in `labels` get one each, as far as room goes."""
    axes = _axes(results)
    pairs = list(itertools.combinations_with_replacement(range(len(axes)), 2))
    sizes = [len(axis.labels) for axis in axes]
    room = _MOST_CELLS // max(1, sum(sizes[a] * sizes[b] for a, b in pairs)) - 1
    alone = list(labels[: max(room, 0)]) if len(labels) > 1 else []
    counts = {(a, b): np.zeros((len(alone) + 1, _FIGURES, sizes[a], sizes[b]), np.int64) for a, b in pairs}
    for table in _checked_cases(results, [axis.name for axis in axes]):
        layers = pc.index_in(table["device"], pa.array(alone, pa.string())).fill_null(-1).to_numpy() + 1
        codes, kinds = (
            [axis.codes(table[axis.name]) for axis in axes],
            layers * _FIGURES + table["outcome"].to_numpy(),
        )
        for (a, b), cells in counts.items():
            places = (kinds * sizes[a] + codes[a]) * sizes[b] + codes[b]
            cells += np.bincount(places, minlength=cells.size).reshape(cells.shape)
    for cells in counts.values():
        cells[0] = cells.sum(axis=0)
        cells[:, 0] = cells.sum(axis=1)
    # The page opens on the device that fails most, and on the two keys that tell most about it.
    layer = int(bool(alone) and any(cells[1, 1].any() for cells in counts.values()))
    first = max(pairs, key=lambda pair: _telling(counts[pair][layer], pair[0] != pair[1]), default=None)
    return {
        "keys": [{"name": axis.name, "labels": axis.labels, "filters": axis.filters} for axis in axes],
        "devices": alone,
        "first": first,
        "first_layer": layer,
        "cells": {
            f"{a},{b}": [list(map(_packed, layer)) for layer in cells] for (a, b), cells in counts.items()
        },
    }


def _word(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _axes(results: Results) -> list[_Axis]:
    """Only a key that varies gets an axis."""
    distinct = ", ".join(f'list(DISTINCT "{key}") AS "{key}"' for key in _KEYS)
    (found,) = results.records(f"SELECT {distinct} FROM {results.source(*_KEYS)}")
    return [_Axis.of(key, set(values)) for key, values in found.items() if len(values or ()) > 1]


def _checked_cases(results: Results, keys: Sequence[str]) -> Iterator[pa.Table]:
    """A row for each case and device, whose `outcome` is 0 for a pass, 1 for a failure and 2 if known."""
    source = results.source(*keys, "case_id", "device", "status", "failed", "known")
    return results.stream(f"""
        SELECT {quoted([*keys, "device"])}, outcome FROM {source} JOIN (
            SELECT min(place) AS place, if(bool_or(failed), 1, if(bool_or(known), 2, 0)) AS outcome
            FROM {source} WHERE status <> 'unsupported' GROUP BY {CASE_KEY}, device
        ) USING (place)""")


def _telling(cells: Array, two_keys: bool) -> tuple[bool, float]:
    """How well a pair separates the failures, less what as many cells would gain by chance."""
    cases, failing = cells[0][cells[0] > 0], (cells[1] if cells[1].any() else cells[2])[cells[0] > 0]
    rate = failing.sum() / max(cases.sum(), 1)
    if rate in (0, 1):
        return two_keys, len(cases)
    return two_keys, ((failing - rate * cases) ** 2 / cases).sum() / (rate * (1 - rate)) - 2 * len(cases)


def _packed(cells: Array) -> Any:
    return cells.ravel().tolist() if cells.any() else 0


def along_the_layers(network: NetworkReport | None) -> dict[str, Any] | None:
    """For each device, the error and the status of each layer in the model's order."""
    if not network:
        return None

    def point(row: Mapping[str, Any] | None) -> list[Any]:
        return [plain(row["relative_error"]), row["status"], row["failed"]] if row else [None, "", False]

    return {
        "names": [network.name_of(place) for place in range(len(network.layers))],
        "devices": [[label, [point(one.get(label)) for one in network.layers]] for label in network.labels],
    }


def error_spread(results: Results) -> dict[str, Any]:
    """How many tensors of each dtype and device have no error, and the bins of the others."""
    counts: dict[str, dict[str, Any]] = {dtype: {} for dtype in CHOICES["dtype"]}
    # The first bin is for no error, and each other lies below its edge.
    ratio = f"least(greatest(error_ratio, {10 ** _EDGES[1]}), {10 ** _EDGES[-1]})"
    for row in results.records(f"""
        SELECT dtype, device, count(*) AS tensors,
            if(n_diff = 0, 0, ceil(4 * log10({ratio}) - 1e-9) + 16)::INT AS bin
        FROM {results.source("device", "dtype", "error_ratio", "n_diff")}
        WHERE error_ratio NOT NULL GROUP BY ALL"""):
        bins = counts.setdefault(row["dtype"], {}).setdefault(row["device"], np.zeros(len(_EDGES), int))
        bins[row["bin"]] = row["tensors"]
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
