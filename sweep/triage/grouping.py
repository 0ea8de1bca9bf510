"""Sorting a device's failures into bugs: explain the smallest, claim all that its rule covers, go on."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from sweep.cases.expression import Expression
from sweep.model.case import Case
from sweep.model.job import Array
from sweep.model.keys import RANKS
from sweep.model.row import Status
from sweep.model.tensors import TENSORS
from sweep.store.findings import Agreement
from sweep.triage.history import History
from sweep.triage.inquiry import Evidence, Inquiry
from sweep.triage.rules import Rule, agreement, can_tell, learn_rule

_MOST_INQUIRIES_IN_A_GROUP = 5
# Failures of another tensor join a bug when they agree with it this well.
_SAME_BUG = 0.8
# A rule fits when it is right about this share of what it covers.
_FITS = 0.75
# Leftover failures below this share of a bug's are taken for part of it, and not for another bug.
_STRAGGLERS = 0.02
# So few passes of another op may be chance.
_FEW_PASSES = 4


@dataclass
class Bug:
    evidence: Evidence
    op: str
    ops: list[str]
    # Its failing rows, of all its ops and tensors.
    rows: Array
    # Any of them may hold; none where no short rule fits.
    rules: list[Rule] = field(default_factory=list)
    on_run: Agreement | None = None

    @property
    def condition(self) -> str:
        """Without the op."""
        return " or ".join(f"({rule})" if len(self.rules) > 1 else str(rule) for rule in self.rules)

    @property
    def rule(self) -> str | None:
        ops = f"op == {self.op}" if len(self.ops) == 1 else f"op in [{', '.join(self.ops)}]"
        if len(self.rules) > 1:
            return f"{ops} and ({self.condition})"
        return f"{ops} and {self.condition}".removesuffix(" and true") if self.rules else None


def find_bugs(
    history: History, investigate: Callable[[Inquiry], Evidence], avoid: Callable[[Case], bool]
) -> Iterator[Bug]:
    while group := history.next_group():
        op, tensor, signature = group
        scope = history.of([op], tensor)
        failing = scope & history.open & history.showing(signature)
        bugs: list[Bug] = []
        for left in reversed(range(_MOST_INQUIRIES_IN_A_GROUP)):
            taken = [Expression(bug.condition, "a rule") for bug in bugs if bug.rules]

            def is_taken(case: Case, taken: list[Expression] = taken) -> bool:
                return avoid(case) or any(rule.holds(case.flat()) for rule in taken)

            inquiry = Inquiry(history, failing, scope & history.passing, tensor, signature, is_taken)
            # When no rule fits twice, all the remaining failures join the first bug that has none.
            ruleless = next((other for other in bugs if not other.rules), None)
            bug = _bug_of(inquiry, investigate(inquiry), op, takes_all=not left)
            if ruleless and not bug.rules:
                ruleless.rows = ruleless.rows | failing
                break
            failing = failing & ~bug.rows
            if kin := next((other for other in bugs if _are_kin(other, bug)), None):
                wider = set(bug.rules[0].atoms)
                kin.rules = [rule for rule in kin.rules if not wider <= set(rule.atoms)] + bug.rules
                kin.rows = kin.rows | bug.rows
                kin.evidence.kin |= bug.evidence.kin
            else:
                bugs.append(bug)
            largest = max(bugs, key=lambda one: one.rows.sum())
            if failing.sum() <= _STRAGGLERS * largest.rows.sum() and not _is_a_region(
                history, failing, scope
            ):
                largest.rows = largest.rows | failing
                break
        for bug in bugs:
            history.open &= ~bug.rows
        for bug in bugs:
            _claim_other_ops(history, bug)
            _claim_other_tensors(history, bug)
            yield bug


def _is_a_region(history: History, failing: Array, scope: Array) -> bool:
    """Whether a few leftovers have a rule of their own, as a small second bug would."""
    if failing.sum() < 3:
        return False
    (place,) = history.smallest(failing, 1)
    passing = scope & history.passing
    covered = history.columns[str(learn_rule(history.examples(failing, passing), history.case_at(place)))]
    return bool((covered & failing).sum() >= _SAME_BUG * (failing | covered & passing).sum())


def _bug_of(inquiry: Inquiry, evidence: Evidence, op: str, takes_all: bool) -> Bug:
    covered = inquiry.history.columns[str(evidence.rule)]
    hits = covered & inquiry.failing
    tested = evidence.tested or Agreement(0, 0, 0, 0)
    right = hits.sum() + tested.failures_covered
    wrong = tested.passes_covered + (
        0
        if evidence.trial.is_flaky
        else (covered & inquiry.passing & can_tell(inquiry.history.rows, evidence.trial.case)).sum()
    )
    has_place = hits.any() and not evidence.trial.company
    fits = has_place and right >= _FITS * (right + wrong)
    rows = hits if has_place and not takes_all else inquiry.failing
    return Bug(evidence, op, [op], rows, [evidence.rule] if fits else [])


def _are_kin(one: Bug, other: Bug) -> bool:
    """Whether two rules are one bug's: they differ only in their axes, or share conditions and symptom."""
    if not one.rules or not other.rules:
        return False
    first, second = (bug.evidence.symptom for bug in (one, other))
    resemblances = {symptom and symptom.resemblance for symptom in (first, second)}
    if None not in resemblances and len(resemblances) > 1:
        return False
    ours, theirs = (
        {re.sub(r"_[dhw]\b", "", atom.text) for atom in bug.rules[0].atoms} for bug in (one, other)
    )
    is_a_mistake = len(resemblances) == 1 and bool(first and first.is_a_mix_up)
    look_alike = first and second and (first.place or first.resemblance) and str(first) == str(second)
    shared = len(ours & theirs)
    return is_a_mistake or ours >= theirs or shared >= (1 if look_alike else 2)


def _claim_other_ops(history: History, bug: Bug) -> None:
    """The 1d, 2d and 3d kin of an op often share their kernel."""
    trial = bug.evidence.trial
    alike = history.open & history.showing(trial.signature)
    covered = history.columns[bug.condition] if bug.rules else np.zeros_like(alike)
    for op in RANKS:
        if op != bug.op and ("transpose" in op) == trial.case.transposed:
            scope = history.of([op], trial.tensor)
            hits = scope & alike & covered
            passes = scope & history.passing & covered & can_tell(history.rows, trial.case)
            # A handful of rows cannot be held to a share.
            agrees = trial.is_flaky or hits.sum() + 1 >= _FITS * (hits | passes).sum()
            is_kin = bool(bug.rules) and op in bug.evidence.kin
            if (hits.any() and agrees) or (is_kin and (hits.any() or passes.sum() < _FEW_PASSES)):
                bug.ops, bug.rows = sorted([*bug.ops, op]), bug.rows | hits
    history.open &= ~bug.rows
    if bug.rules:
        judged = bug.rows | history.of(bug.ops, trial.tensor) & history.passing
        bug.on_run = agreement(covered[judged], bug.rows[judged])


def _claim_other_tensors(history: History, bug: Bug) -> None:
    """A crash takes all tensors of a case with it, and autograd takes a wrong forward into the gradients."""
    trial, same = bug.evidence.trial, history.same_cases(bug.rows)
    inside = same | (history.columns[bug.condition] & history.of(bug.ops) if bug.rules else False)
    alike = history.showing(trial.signature)
    if trial.signature.status is Status.WRONG_SHAPE:
        alike = (history.rows["status"] == trial.signature.status.value).to_numpy()
    for tensor in TENSORS:
        failing = history.open & alike & history.of(tensor=tensor)
        passing = history.passing & history.of(tensor=tensor)
        follows = (failing & same).sum() >= _SAME_BUG * ((failing | passing) & same).sum()
        # Or it lies wholly within this bug, and fills a good part of it.
        nested = (failing & inside).sum() == (failing & history.of(bug.ops)).sum() >= (passing & same).sum()
        if (
            tensor != trial.tensor
            and (failing & same).any()
            and (follows or (nested and trial.tensor == "output"))
        ):
            bug.rows = bug.rows | failing & inside
    history.open &= ~bug.rows
