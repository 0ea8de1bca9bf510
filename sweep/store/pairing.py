"""Setting the rows of two devices against each other, by case and tensor."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, fields
from enum import Enum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sweep.model.job import Array
from sweep.model.tensors import TENSORS
from sweep.model.verdict import Status
from sweep.store.results import Results, hex_numbers

_STATUSES = list(Status)
_IMPRECISE, _UNSUPPORTED = _STATUSES.index(Status.IMPRECISE), _STATUSES.index(Status.UNSUPPORTED)
_ABSENT = len(_STATUSES)
# Another order of summation moves the worst error by less, except in the smallest tensors.
_RATIO_GROWTH = 4
_TENSOR_BITS = np.uint64((len(TENSORS) - 1).bit_length())
# `key` is most of the case's id, then the tensor. A `digest` of 0 is none. `number` is the row's place.
# `own` says that the case is the config's, and not one of `--also`.
_ROW = np.dtype(
    [("key", "u8"), ("digest", "u8"), ("number", "i4"), ("ratio", "f4"), ("status", "i1")]
    + [(flag, "?") for flag in ("failed", "known", "own")]
)
NO_ROWS = np.zeros(0, _ROW)
_NO_ROW = np.array([(0, 0, -1, np.nan, _ABSENT, False, False, False)], _ROW)


class Change(Enum):
    """What became of a row. The values are what `sweep diff --format` prints."""

    NEW_FAILURE = "new_failure"
    NOW_UNSUPPORTED = "now_unsupported"
    FIXED = "fixed"
    STILL_FAILING = "still_failing"
    NEW_KNOWN = "new_known_failure"
    STILL_KNOWN = "known_failure"
    FAILURE_UNCHECKED = "failure_not_covered"
    LESS_PRECISE = "less_precise"
    OTHER_BITS = "other_bits"
    UNCHECKED = "not_covered"
    ADDED = "newly_covered"
    SAME = "same"


@dataclass(frozen=True)
class Changed:
    """The rows with one kind of change: their places in each run, or -1."""

    old: Array
    new: Array
    cases: int


@dataclass(frozen=True)
class Pairing:
    changes: dict[Change, Changed]
    # How many cases both sides checked, and how many each did.
    shared: int
    old_checked: int
    new_checked: int
    # How many cases failed the old run in a tensor that is now unsupported.
    declined: int
    # How many cases of its own config each side has, and how many of the old side's the new one has too.
    old_own: int
    new_own: int
    old_own_kept: int
    # How many of those failed the old run, and are missing from the new one.
    dropped_failures: int


def read_rows(results: Results, labels: Collection[str]) -> dict[str, Array]:
    """For each of these devices, a few bytes of each row."""
    # Memory that is never filled costs nothing, and joining pieces would hold every row twice.
    kept = {label: np.empty(results.count, _ROW) for label in labels}
    counts, start = dict.fromkeys(labels, 0), 0
    plan = results.origin["plan"] if results.origin and not results.lacks_for_an_audit else None
    columns = ["case_id", "device", "tensor", "status", "failed", "known", "digest", "error_ratio"]
    for table in results.tables(columns + (["case_number"] if plan else [])):
        rows = np.empty(len(table), _ROW)
        tensors = _codes(table["tensor"], TENSORS).astype(np.uint64)
        rows["key"] = hex_numbers(table["case_id"]) << _TENSOR_BITS | tensors
        rows["digest"] = hex_numbers(table["digest"])
        rows["number"] = np.arange(start, start + len(table))
        with np.errstate(over="ignore"):
            rows["ratio"] = table["error_ratio"].to_numpy()
        rows["status"] = _codes(table["status"], [status.value for status in _STATUSES])
        rows["failed"], rows["known"] = table["failed"].to_numpy(), table["known"].to_numpy()
        rows["own"] = table["case_number"].to_numpy() < plan["cases"] - plan["added"] if plan else True
        for label in labels:
            own = rows[pc.equal(table["device"], label).to_numpy()]
            kept[label][counts[label] : counts[label] + len(own)] = own
            counts[label] += len(own)
        start += len(table)
    return {label: kept[label][: counts[label]] for label in labels}


def pair(old: Array, new: Array) -> Pairing:
    """One tensor at a time, which keeps the working copies small."""
    found: dict[Change, list[tuple[Array, Array, Array]]] = defaultdict(list)
    # The cases behind each count of a Pairing.
    checked: list[list[Array]] = [[] for _ in fields(Pairing)[1:]]
    for tensor in range(len(TENSORS)):
        sides = [rows[rows["key"] % 2 ** int(_TENSOR_BITS) == tensor] for rows in (old, new)]
        keys = _distinct([side["key"] for side in sides])
        before, after = _spread(sides.pop(0), keys), _spread(sides.pop(), keys)
        kinds, cases = _classify(before, after), keys >> _TENSOR_BITS
        for number, change in enumerate(Change):
            if (mask := kinds == number).any():
                found[change].append((before["number"][mask], after["number"][mask], cases[mask]))
        was, now = before["status"] < _UNSUPPORTED, after["status"] < _UNSUPPORTED
        declined = before["failed"] & (after["status"] == _UNSUPPORTED)
        absent = after["status"] == _ABSENT
        own = before["own"], after["own"], before["own"] & ~absent, before["own"] & before["failed"] & absent
        for some, mask in zip(checked, (was & now, was, now, declined, *own), strict=True):
            some[:] = [_distinct([*some, cases[mask]])]
        del before, after, kinds, cases, keys, own  # or the next tensor's would be made beside them
    changes, counted = {}, NO_ROWS["key"]
    for change in filter(found.__contains__, Change):
        olds, news, all_cases = zip(*found.pop(change), strict=True)
        its, earlier = _distinct(all_cases), len(counted)
        counted = _distinct([counted, its])
        # SAME comes last, and counts only the cases in which no tensor changed.
        count = len(counted) - earlier if change is Change.SAME else len(its)
        changes[change] = Changed(np.concatenate(olds), np.concatenate(news), count)
    return Pairing(changes, *(len(some[0]) for some in checked))


def _distinct(arrays: Collection[Array]) -> Array:
    values = np.sort(np.concatenate(list(arrays)))
    distinct: Array = values[np.r_[True, values[1:] != values[:-1]][: len(values)]]
    return distinct


def _codes(column: pa.ChunkedArray, values: Collection[str]) -> Array:
    codes: Array = pc.index_in(column, pa.array(values)).to_numpy()
    return codes


def _spread(rows: Array, keys: Array) -> Array:
    spread, order = np.repeat(_NO_ROW, len(keys)), np.argsort(rows["key"])
    spread[np.searchsorted(keys, rows["key"][order])] = rows[order]
    return spread


def _classify(old: Array, new: Array) -> Array:
    """Each row's place in Change, or -1 where neither side checked it."""
    was_checked, is_checked = old["status"] < _UNSUPPORTED, new["status"] < _UNSUPPORTED
    was_bad, is_bad = old["failed"] | old["known"], new["failed"] | new["known"]
    same_status, same_bits = old["status"] == new["status"], old["digest"] == new["digest"]
    # A wrong value that becomes a crash is still the same bug. An `imprecise` that becomes either is new.
    worsened = (old["status"] == _IMPRECISE) & (new["status"] > _IMPRECISE)
    # A known failure that has lost its rule counts as old only if its status and its bits are unchanged.
    old_has_it = old["failed"] & ~worsened | old["known"] & same_status & same_bits
    grew = (old["ratio"] > 0) & (new["ratio"] / _RATIO_GROWTH > old["ratio"])
    first_that_holds = {
        Change.NEW_FAILURE: new["failed"] & ~old_has_it,
        Change.STILL_FAILING: new["failed"],
        Change.NEW_KNOWN: is_bad & ~was_bad,
        Change.STILL_KNOWN: is_bad,
        Change.FIXED: was_bad & is_checked,
        Change.FAILURE_UNCHECKED: was_bad,
        Change.NOW_UNSUPPORTED: was_checked & (new["status"] == _UNSUPPORTED),
        Change.UNCHECKED: was_checked & ~is_checked,
        Change.ADDED: is_checked & ~was_checked,
        Change.SAME: is_checked & (same_bits | (old["digest"] == 0) | (new["digest"] == 0)),
        Change.LESS_PRECISE: is_checked & ((new["status"] > old["status"]) | grew),
        Change.OTHER_BITS: is_checked,
    }
    kinds: Array = np.select(
        list(first_that_holds.values()), list(map(list(Change).index, first_that_holds)), -1
    )
    return kinds
