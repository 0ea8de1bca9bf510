"""How far each two devices of a run agree, and which one the reference blames where they do not."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sweep.model.job import Array
from sweep.model.tensors import TENSORS
from sweep.model.verdict import Status
from sweep.store.audit import Tables
from sweep.store.ledger import distinct_rows
from sweep.store.results import hex_numbers, in_whole_cases

COLUMNS = (
    *("case", "device", "op", "tensor", "dtype", "status", "digest", "n_over_tolerance", "max_abs_diff"),
    *("baseline", "baseline_n_over_tolerance", "baseline_max_abs_diff"),
)
_OFF = pa.array([status.value for status in (Status.IMPRECISE, Status.WRONG, Status.WRONG_SHAPE)])
IDENTICAL, WITHIN, BEYOND, UNMEASURED = "identical", "within tolerance", "beyond", "not measured"
# Which of the two is past the bounds of rounding, among the results that differ.
BLAMES = ("neither", "first", "second", "both")


class Kind(NamedTuple):
    op: str
    tensor: str
    dtype: str


@dataclass
class Agreement:
    """Of the results that both devices gave."""

    counts: Counter[str] = field(default_factory=Counter)
    largest: float = 0.0

    def add(self, other: "Agreement") -> "Agreement":
        self.counts += other.counts
        self.largest = max(self.largest, other.largest)
        return self


# By the two devices' labels.
Agreements = dict[tuple[str, str], dict[Kind, Agreement]]


def agreements(tables: Tables, pairs: Sequence[tuple[str, str]]) -> Agreements:
    found: Agreements = {pair: defaultdict(Agreement) for pair in pairs}
    if not pairs:
        return found
    for table in in_whole_cases(tables(COLUMNS)):
        table = table.filter(pc.field("digest").is_valid())
        if len(table):
            for pair, kind, one in _in_table(table, pairs):
                found[pair][kind].add(one)
    return found


def all_pairs(labels: Iterable[str]) -> list[tuple[str, str]]:
    return list(itertools.combinations(labels, 2))


def _in_table(
    table: pa.Table, pairs: Sequence[tuple[str, str]]
) -> Iterable[tuple[tuple[str, str], Kind, Agreement]]:
    rows = _Rows(table)
    kinds, kind_of = distinct_rows(table, Kind._fields)
    for pair in pairs:
        first, second = map(rows.places_of, pair)
        first, second = (side[(first >= 0) & (second >= 0)] for side in (first, second))
        over, largest = rows.distance(first, second)
        other_form = rows.is_misshapen[first] != rows.is_misshapen[second]
        same = (rows.digests[first] == rows.digests[second]) & ~other_form
        outcomes = np.select([same, other_form, np.isnan(over), over > 0], [0, 2, 3, 2], 1)
        blames = rows.is_off[first] + 2 * rows.is_off[second]
        for number in np.unique(kind_of[first]):
            own = kind_of[first] == number
            counts = Counter(_counted((IDENTICAL, WITHIN, BEYOND, UNMEASURED), outcomes[own]))
            counts.update(_counted(BLAMES, blames[own & ~same]))
            worst = float(np.fmax.reduce(largest[own & ~same], initial=0))
            yield pair, Kind(**kinds[number]), Agreement(counts, worst)


def _counted(names: Sequence[str], codes: Array) -> dict[str, int]:
    return dict(zip(names, np.bincount(codes, minlength=len(names)).tolist(), strict=True))


class _Rows:
    """A run measures each result against the baseline and the reference. Other distances follow."""

    def __init__(self, table: pa.Table) -> None:
        self._table = table
        cases = table["case"].combine_chunks().dictionary_encode().indices.to_numpy()
        self._slots = cases * len(TENSORS) + pc.index_in(table["tensor"], pa.array(TENSORS)).to_numpy()
        self.digests = hex_numbers(table["digest"])
        self.is_off = pc.is_in(table["status"], _OFF).to_numpy()
        self.is_misshapen = pc.equal(table["status"], Status.WRONG_SHAPE.value).to_numpy()
        self._is_exact = pc.equal(table["status"], Status.EXACT.value).to_numpy()
        self._baseline_digests = np.zeros_like(self.digests)
        for label in table["baseline"].drop_null().unique().to_pylist():
            places = self.places_of(label)[self._slots]
            known = (places >= 0) & pc.equal(table["baseline"], label).fill_null(False).to_numpy()
            self._baseline_digests[known] = self.digests[places[known]]

    def places_of(self, label: str) -> Array:
        """For each tensor of each case the device's row, or -1."""
        own = np.flatnonzero(pc.equal(self._table["device"], label).to_numpy())
        places = np.full(self._slots.max() + 1, -1)
        places[self._slots[own]] = own
        return places

    def distance(self, first: Array, second: Array) -> Array:
        """The elements over the tolerance, and the largest difference; NaN where neither is known."""
        to_reference, to_baseline = (
            np.array(
                [self._table[prefix + name].to_numpy() for name in ("n_over_tolerance", "max_abs_diff")],
                float,
            )
            for prefix in ("", "baseline_")
        )
        result = np.full((2, len(first)), np.nan)
        for one, other in ((first, second), (second, first)):
            result = np.where(np.isnan(result) & self._is_exact[one], to_reference[:, other], result)
            result = np.where(
                self.digests[one] == self._baseline_digests[other], to_baseline[:, other], result
            )
        return result
