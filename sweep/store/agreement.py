"""How far each two devices of a run agree, and which one the reference blames where they do not."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from sweep.store.rows import CASE_KEY, Rows

_COLUMNS = (
    *("case_id", "device", "op", "tensor", "dtype", "status", "digest", "n_over_tolerance", "max_abs_diff"),
    *("baseline", "baseline_n_over_tolerance", "baseline_max_abs_diff"),
)
IDENTICAL, WITHIN, BEYOND, UNMEASURED = "identical", "within tolerance", "beyond", "not measured"
# Which of the two is past the bounds of rounding, among the results that differ.
BLAMES = ("neither", "first", "second", "both")
# A run measures each result against the baseline and the reference. The distance between two results is
# known where one of them equals either.
_QUERY = f"""
WITH given AS NOT MATERIALIZED (
    SELECT *, {CASE_KEY} AS key, hash(digest) AS bits,
        status IN ['imprecise', 'wrong', 'wrong_shape'] AS is_off,
        [n_over_tolerance, max_abs_diff] AS to_reference,
        [baseline_n_over_tolerance, baseline_max_abs_diff] AS to_baseline
    FROM {{rows}} WHERE digest NOT NULL
), results AS NOT MATERIALIZED (
    SELECT own.*, base.bits AS baseline_bits FROM given own
    LEFT JOIN given base ON (base.key, base.tensor, base.device) = (own.key, own.tensor, own.baseline)
), pairs AS (
    SELECT a.device AS first, b.device AS second, a.op, a.tensor, a.dtype,
        a.is_off::INT + 2 * b.is_off::INT AS blame,
        (a.status = 'wrong_shape') <> (b.status = 'wrong_shape') AS other_form,
        CASE WHEN b.bits = a.baseline_bits THEN a.to_baseline
            WHEN a.bits = b.baseline_bits THEN b.to_baseline
            WHEN a.status = 'exact' THEN b.to_reference
            WHEN b.status = 'exact' THEN a.to_reference
        END AS distance,
        CASE WHEN other_form THEN '{BEYOND}' WHEN a.bits = b.bits THEN '{IDENTICAL}'
            WHEN distance[1] > 0 THEN '{BEYOND}' WHEN distance[1] = 0 THEN '{WITHIN}' ELSE '{UNMEASURED}'
        END AS outcome
    FROM results a JOIN results b USING (key, tensor)
    WHERE list_position($labels, a.device) < list_position($labels, b.device)
)
SELECT first, second, op, tensor, dtype, outcome, blame, count(*) AS tensors,
    max(distance[2]) FILTER (isfinite(distance[2])) AS largest
FROM pairs GROUP BY ALL
"""


class ResultKind(NamedTuple):
    op: str
    tensor: str
    dtype: str


@dataclass
class Agreement:
    """How the results that both devices gave compare."""

    counts: Counter[str] = field(default_factory=Counter)
    largest: float = 0.0

    def add(self, other: "Agreement") -> "Agreement":
        self.counts += other.counts
        self.largest = max(self.largest, other.largest)
        return self


# By the two devices' labels.
Agreements = dict[tuple[str, str], dict[ResultKind, Agreement]]


def agreements(rows: Rows, labels: Sequence[str]) -> Agreements:
    """Each two of these devices are compared, unless the rows lack what that takes."""
    if len(labels) < 2 or not {*_COLUMNS} <= {*rows.columns}:
        return {}
    found: Agreements = {pair: defaultdict(Agreement) for pair in itertools.combinations(labels, 2)}
    for row in rows.records(_QUERY.format(rows=rows.source(*_COLUMNS)), labels=list(labels)):
        one = Agreement(Counter({row["outcome"]: row["tensors"]}))
        if row["outcome"] != IDENTICAL:
            one.counts[BLAMES[row["blame"]]], one.largest = row["tensors"], row["largest"] or 0.0
        found[row["first"], row["second"]][ResultKind(row["op"], row["tensor"], row["dtype"])].add(one)
    return found
