"""Joining the bugs that turn out to be one: the same rule under another symptom, tensor or op."""

import re
from collections.abc import Iterable

from sweep.model.calls import CALLS
from sweep.model.notes import ONE_SIDED
from sweep.model.verdict import Status
from sweep.triage.grouping import Bug, are_kin, fit_on_run
from sweep.triage.history import History
from sweep.triage.rules import can_tell

# One slip in an index gives wrong values on some cases, and the wrong shape on others.
_OF_THE_RESULT = {Status.IMPRECISE, Status.WRONG, Status.WRONG_SHAPE}
_NEARLY_ALL = 0.95
# How the cause of an error ends when it was raised in the user's own code.
_NAMES_A_LINE = re.compile(r", line [0-9]+\)$")


def merged(history: History, bugs: Iterable[Bug]) -> list[Bug]:
    kept: list[Bug] = []
    for bug in bugs:
        for place, earlier in enumerate(kept):
            # The shorter rule is tried first.
            pairs = sorted([(earlier, bug), (bug, earlier)], key=lambda pair: pair[0].length)
            if pair := next((pair for pair in pairs if _accounts_for(history, *pair)), None):
                kept[place] = _joined(history, *pair)
                break
            if _are_two_corners(earlier, bug):
                _unite_rules(earlier, bug)
                _joined(history, earlier, bug)
                break
        else:
            kept.append(bug)
    return kept


def _accounts_for(history: History, one: Bug, other: Bug) -> bool:
    first, second = one.evidence.trial, other.evidence.trial
    # A stale cache that an earlier case brings on is also stale after an update in place.
    if first.earlier and second.signature.call and CALLS[second.signature.call].updates:
        return True
    if not (one.rules and other.rules) or first.is_flaky != second.is_flaky or _look_unlike(one, other):
        return False
    if first.case.transposed != second.case.transposed:
        return (
            first.signature == second.signature
            and first.tensor == second.tensor
            and _fits(history, one, other)
        )
    # A rule that holds for every case says nothing of the cause.
    if not one.length:
        return False
    statuses = {first.signature.status, second.signature.status}
    is_alike = first.tensor == second.tensor and (
        first.signature == second.signature or statuses <= _OF_THE_RESULT
    )
    return one.condition == other.condition or (is_alike and _fits(history, one, other))


def _are_two_corners(one: Bug, other: Bug) -> bool:
    """Whether two inquiries have each shown a part of one bug."""
    first, second = one.evidence.trial, other.evidence.trial
    # Only some cases can show these, so the rules of their parts tell little.
    if first.signature == second.signature and (first.signature.call or first.signature.cause == ONE_SIDED):
        return True
    if (first.signature, first.tensor) != (second.signature, second.tensor):
        return False
    if one.ops == other.ops and _NAMES_A_LINE.search(first.signature.cause):
        return True
    is_alike = one.ops == other.ops or (one.resemblance is not None and one.resemblance == other.resemblance)
    return is_alike and len(one.rules) == len(other.rules) == 1 and are_kin(one, other)


def _unite_rules(one: Bug, other: Bug) -> None:
    """If either part has no rule, the whole has none."""
    if not (one.rules and other.rules):
        one.rules = []
        return
    for rule in other.rules:
        one.add_clause(rule)
    one.drop_a_long_rule()


def _look_unlike(one: Bug, other: Bug) -> bool:
    symptoms = [bug.evidence.symptom for bug in (one, other)]
    return (
        all(symptoms)
        and len({symptom.resemblance for symptom in symptoms if symptom and symptom.is_a_mix_up}) > 1
    )


def _fits(history: History, one: Bug, other: Bug) -> bool:
    """Whether the first one's rule tells the other's cases about as well as the other's own rule does."""
    trial = other.evidence.trial
    scope = history.of(other.ops, trial.tensor)
    failing, passing = (
        scope & other.rows,
        scope & history.passing(trial.signature) & can_tell(history.rows, trial.case),
    )
    ours, theirs = (history.columns[bug.condition] for bug in (one, other))
    surplus = (ours & passing).sum() - (theirs & passing).sum()
    # Within the ops that it has already, the rule has been tried on its passes.
    is_tried = set(other.ops) <= set(one.ops)
    return bool(
        (ours & failing).sum() >= _NEARLY_ALL * failing.sum()
        and (is_tried or surplus <= 1 + failing.sum() / 4)
    )


def _joined(history: History, one: Bug, other: Bug) -> Bug:
    one.others += [(other.evidence.trial, history.count(other.rows)), *other.others]
    one.ops, one.rows = sorted({*one.ops, *other.ops}), one.rows | other.rows
    one.on_run = fit_on_run(history, one)
    return one
