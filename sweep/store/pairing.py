"""Setting the rows of two devices against each other, by case and tensor."""

from collections import Counter
from dataclasses import dataclass
from enum import Enum

from sweep.model.verdict import Status
from sweep.store.results import Results
from sweep.store.rows import CASE_KEY, literals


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


# A wrong value that becomes a crash is still the same bug. An `imprecise` that becomes either is new.
_WORSENED = "old.status = 'imprecise' AND new.badness > old.badness"
# A known failure that has lost its rule counts as old only if its status and its bits are unchanged.
_UNCHANGED = "old.status = new.status AND old.digest IS NOT DISTINCT FROM new.digest"
# Another order of summation moves the worst error by less, except in the smallest tensors.
_ERROR_GREW = "old.error_ratio > 0 AND new.error_ratio / 4 > old.error_ratio"
# A failure in a further call is fixed only if that call was made again.
_CALLED_ALIKE = "list_has_all(new.calls, old.calls)"
# The first that holds names the change. A side that lacks the row has nulls.
_CHANGES = {
    Change.STILL_FAILING: f"new.failed AND (old.failed AND NOT ({_WORSENED}) OR old.known AND {_UNCHANGED})",
    Change.NEW_FAILURE: "new.failed",
    Change.STILL_KNOWN: "new.known AND old.is_bad",
    Change.NEW_KNOWN: "new.known",
    Change.FIXED: f"old.is_bad AND new.checked AND {_CALLED_ALIKE}",
    Change.FAILURE_UNCHECKED: "old.is_bad",
    Change.NOW_UNSUPPORTED: "old.checked AND NOT new.checked",
    Change.UNCHECKED: "old.checked AND new.place IS NULL",
    Change.ADDED: "new.checked AND old.checked IS NOT TRUE",
    Change.SAME: "new.checked AND (old.digest = new.digest) IS NOT FALSE",
    Change.LESS_PRECISE: f"new.checked AND (new.badness > old.badness OR {_ERROR_GREW})",
    Change.OTHER_BITS: "new.checked",
}
# A case counts for one of these if one of its rows does.
_COUNTED = {
    "shared": "old.checked AND new.checked",
    "old_checked": "old.checked",
    "new_checked": "new.checked",
    "declined": "old.failed AND NOT new.checked",
    "old_own": "old.is_own",
    "new_own": "new.is_own",
    "old_own_kept": "old.is_own AND new.place NOT NULL",
    "dropped_failures": "old.is_own AND old.failed AND new.place IS NULL",
}


@dataclass(frozen=True)
class Pairing:
    # A table in the new run's database, with each row's `change`, `old_place` and `new_place`.
    table: str
    # How many cases have each change. SAME counts only those in which no tensor changed.
    changes: Counter[Change]
    # How many cases both sides checked, and how many each did.
    shared: int = 0
    old_checked: int = 0
    new_checked: int = 0
    # How many cases failed the old run in a tensor that is now unsupported.
    declined: int = 0
    # How many cases of its own config each side has, and how many of the old side's the new one has too.
    old_own: int = 0
    new_own: int = 0
    old_own_kept: int = 0
    # How many of those failed the old run, and are missing from the new one.
    dropped_failures: int = 0


def pair(old: Results | None, old_label: str, new: Results, new_label: str) -> Pairing:
    change = " ".join(f"WHEN {condition} THEN '{one.value}'" for one, condition in _CHANGES.items())
    marks = ", ".join(f"{condition} AS {name}" for name, condition in _COUNTED.items())
    table = new.keep(
        f"""
        SELECT key, old.place AS old_place, new.place AS new_place, {marks},
            CASE {change} END::ENUM({literals(one.value for one in Change)[1:-1]}) AS change
        FROM ({_side(old or new)} WHERE device = $old) old
        FULL JOIN ({_side(new)} WHERE device = $new) new USING (key, tensor)""",
        old=old_label if old else None,
        new=new_label,
    )
    kinds = {name: f"bool_or({name})" for name in _COUNTED}
    kinds |= {
        one.value: f"bool_{'and' if one is Change.SAME else 'or'}(change = '{one.value}')" for one in Change
    }
    (counts,) = new.count_cases(table, kinds)
    return Pairing(table, Counter({one: counts.pop(one.value) for one in Change}), **counts)


def _side(results: Results) -> str:
    """A case is the run's own if it is the config's, and not one of `--also`."""
    columns, is_own = (
        ["case_id", "device", "tensor", "status", "failed", "known", "digest", "error_ratio"],
        "true",
    )
    if results.origin and not results.lacks_for_an_audit:
        columns.append("case_number")
        is_own = f"case_number < {results.origin.plan.cases - results.origin.plan.added}"
    calls = "''"
    if "calls" in results.columns:
        columns.append(calls := "calls")
    return f"""
        SELECT regexp_extract_all({calls}, '[a-z]+') AS calls,
            {CASE_KEY} AS key, tensor, place, status, failed, known, error_ratio,
            {is_own} AS is_own,
            ('0x' || digest)::UBIGINT AS digest, list_position({literals(Status)}, status) AS badness,
            status <> 'unsupported' AS checked, failed OR known AS is_bad
        FROM {results.source(*columns)}"""
