"""Sorting a device's failures into bugs: explain the smallest, claim all that its rule covers, go on."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from sweep.cases.expression import Expression
from sweep.model.case import Case
from sweep.model.job import Array
from sweep.model.keys import RANKS
from sweep.model.notes import ONE_SIDED
from sweep.model.roles import TENSORS
from sweep.model.verdict import Status
from sweep.store.findings import RuleFit
from sweep.triage.columns import expression_of
from sweep.triage.history import History
from sweep.triage.inquiry import Evidence, Inquiry
from sweep.triage.rules import FITS, Rule, can_tell, fit_of
from sweep.triage.trial import Trial

_MOST_INQUIRIES_IN_A_GROUP = 5
# Failures of another tensor join a bug when they agree with it this well.
_SAME_BUG = 0.8
# Two bugs seldom fill this much of what one rule covers.
_ONE_REGION = 0.7
# So few passes of another op may be chance.
_FEW_PASSES = 4
# A wide rule must take in most failures, and some share of the new cases within it must fail.
_NEARLY_ALL, _MOST, _SOME_FAIL = 0.95, 0.9, 0.15
# It may cover no more than this share of the run's passing cases.
_MOST_PASSES = 0.3
# A longer rule is no help to a reader, and is more likely a patchwork than the truth.
_MOST_CLAUSES, _MOST_CONDITIONS = 3, 8


@dataclass(eq=False)
class Bug:
    evidence: Evidence
    op: str
    ops: list[str]
    # Its failing rows, of all its ops and tensors.
    rows: Array
    # Any of them may hold; none where no short rule fits.
    rules: list[Rule] = field(default_factory=list)
    on_run: RuleFit | None = None
    # The failures that were merged into it, each with its number of cases.
    others: list[tuple[Trial, int]] = field(default_factory=list)

    @property
    def length(self) -> int:
        return sum(len(rule.atoms) for rule in self.rules)

    @property
    def resemblance(self) -> str | None:
        return self.evidence.symptom.resemblance if self.evidence.symptom else None

    def add_clause(self, rule: Rule) -> None:
        """Of two clauses of which one has all the other's conditions, the shorter stays."""
        if not any(set(own.atoms) < set(rule.atoms) for own in self.rules):
            self.rules = [*(own for own in self.rules if not set(rule.atoms) <= set(own.atoms)), rule]

    def drop_a_long_rule(self) -> None:
        if _is_too_long(self):
            self.rules = []

    @property
    def condition(self) -> str:
        """Its rule without the op."""
        return " or ".join(f"({rule})" if len(self.rules) > 1 else str(rule) for rule in self.rules)

    @property
    def rule(self) -> str | None:
        ops = f"op == {self.op}" if len(self.ops) == 1 else f"op in [{', '.join(self.ops)}]"
        if self.rules and len(self.ops) == len(RANKS):
            return self.condition
        if len(self.rules) > 1:
            return f"{ops} and ({self.condition})"
        return f"{ops} and {self.condition}".removesuffix(" and true") if self.rules else None


def _is_too_long(bug: Bug) -> bool:
    return len(bug.rules) > _MOST_CLAUSES or bug.length > _MOST_CONDITIONS


def find_bugs(
    history: History, investigate: Callable[[Inquiry], Evidence], avoid: Callable[[Case], bool]
) -> Iterator[Bug]:
    while group := history.next_group():
        op, tensor, signature = group
        scope = history.of([op], tensor)
        failing = scope & history.open & history.showing(signature)
        passing = scope & history.passing(signature)
        whole = Inquiry(history, failing, passing, tensor, signature, avoid)
        bugs: list[Bug] = []
        for left in reversed(range(_MOST_INQUIRIES_IN_A_GROUP)):
            taken = [expression_of(bug.condition) for bug in bugs if bug.rules]

            def is_taken(case: Case, taken: list[Expression] = taken) -> bool:
                return avoid(case) or any(rule.holds(case.flat()) for rule in taken)

            inquiry = Inquiry(history, failing, passing, tensor, signature, is_taken)
            # When no rule fits twice, all the remaining failures join the first bug that has none.
            ruleless = next((other for other in bugs if not other.rules), None)
            # It takes many elements to show a lean, so a rule would only trace which cases have enough.
            # Which of a user's layers fail depends on their values, of which a rule knows nothing.
            evidence = investigate(inquiry)
            takes_all = not left or signature.cause == ONE_SIDED or evidence.trial.case.source.supplied
            bug = _bug_of(inquiry, evidence, op, takes_all)
            if ruleless and not bug.rules:
                ruleless.rows = ruleless.rows | failing
                break
            if not bugs and (failing & ~bug.rows).any() and _is_one_region(whole, bug):
                _widen(whole, bug, investigate)
            failing = failing & ~bug.rows
            if kin := next((other for other in bugs if are_kin(other, bug)), None):
                kin.add_clause(bug.rules[0])
                kin.rows = kin.rows | bug.rows
                kin.evidence.kin |= bug.evidence.kin
            else:
                bugs.append(bug)
            if not failing.any():
                break
        for bug in sorted(bugs, key=lambda one: bool(one.rules)):
            if bug in bugs and _is_unclear(bug):
                others = [one.rows for one in bugs if one is not bug]
                _widen(replace(whole, failing=~np.any([~whole.failing, *others], axis=0)), bug, investigate)
                bugs = [one for one in bugs if one is bug or (one.rows & ~bug.rows).any()]
            bug.drop_a_long_rule()
        for bug in bugs:
            history.open &= ~bug.rows
        for bug in bugs:
            _claim_other_ops(history, bug)
            _claim_other_tensors(history, bug)
            yield bug


def _is_one_region(whole: Inquiry, bug: Bug) -> bool:
    """Whether one short rule tells all these failures from the passes, though the first one's does not."""
    if not _can_be_widened(bug):
        return False
    covered = whole.history.columns[str(replace(whole, to_widen=bug.evidence).from_rows("").rule)]
    passing = whole.passing & can_tell(whole.history.rows, bug.evidence.trial.case)
    is_full = (covered & whole.failing).sum() >= _ONE_REGION * (whole.failing | covered & passing).sum()
    return bool(is_full and _tells_apart(whole, covered, bug))


def _tells_apart(inquiry: Inquiry, covered: Array, bug: Bug) -> bool:
    """Where most cases fail, a rule that holds for nearly all of them would look right and say nothing."""
    passing = inquiry.passing & can_tell(inquiry.history.rows, bug.evidence.trial.case)
    return bool((covered & passing).sum() <= _MOST_PASSES * passing.sum() + _FEW_PASSES)


def _can_be_widened(bug: Bug) -> bool:
    trial = bug.evidence.trial
    return bool(bug.evidence.checked) and not (trial.earlier or trial.is_flaky or trial.own)


def _is_unclear(bug: Bug) -> bool:
    """It has no rule, or several, or one that new failures fell outside of."""
    tested = bug.evidence.tested or RuleFit(0, 0, 0, 0)
    return _can_be_widened(bug) and (
        len(bug.rules) != 1 or tested.failures_covered < _NEARLY_ALL * tested.failures
    )


def _widen(inquiry: Inquiry, bug: Bug, investigate: Callable[[Inquiry], Evidence]) -> None:
    """Give the bug one rule for all the inquiry's rows, if new cases confirm one that is no longer."""
    evidence = investigate(replace(inquiry, to_widen=bug.evidence))
    covered, tested = inquiry.history.columns[str(evidence.rule)], evidence.tested
    if not tested or not evidence.rule.atoms or (bug.rules and len(evidence.rule.atoms) > bug.length):
        return
    if not _tells_apart(inquiry, covered, bug):
        return
    hits, right = covered & inquiry.failing, tested.failures_covered
    takes_all = hits.sum() + right >= _MOST * (inquiry.failing.sum() + tested.failures)
    if takes_all and right >= max(_SOME_FAIL * (right + tested.passes_covered), 1):
        evidence.kin |= bug.evidence.kin
        bug.evidence, bug.rules, bug.rows = evidence, [evidence.rule], bug.rows | hits


def _bug_of(inquiry: Inquiry, evidence: Evidence, op: str, takes_all: bool) -> Bug:
    covered = inquiry.history.columns[str(evidence.rule)]
    hits = covered & inquiry.failing
    tested = evidence.tested or RuleFit(0, 0, 0, 0)
    right = hits.sum() + tested.failures_covered
    wrong = tested.passes_covered + (
        0
        if evidence.trial.is_flaky
        else (covered & inquiry.passing & can_tell(inquiry.history.rows, evidence.trial.case)).sum()
    )
    has_place = hits.any() and not evidence.trial.earlier
    fits = has_place and right >= FITS * (right + wrong)
    rows = hits if has_place and not takes_all else inquiry.failing
    return Bug(evidence, op, [op], rows, [evidence.rule] if fits else [])


def are_kin(one: Bug, other: Bug) -> bool:
    """Whether two rules are one bug's: they differ only in their axes, or share conditions and symptom."""
    if not one.rules or not other.rules:
        return False
    first, second = (bug.evidence.symptom for bug in (one, other))
    resemblances = {one.resemblance, other.resemblance}
    if None not in resemblances and len(resemblances) > 1:
        return False
    ours, theirs = (
        {re.sub(r"_[dhw]\b", "", atom.text) for atom in bug.rules[0].atoms} for bug in (one, other)
    )
    is_a_mistake = len(resemblances) == 1 and bool(first and first.is_a_mix_up)
    look_alike = first and second and (first.place or first.resemblance) and str(first) == str(second)
    look_alike = look_alike or (first and second and first.place and first.place == second.place)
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
            passes = scope & history.passing(trial.signature) & covered & can_tell(history.rows, trial.case)
            # A handful of rows cannot be held to a share.
            agrees = trial.is_flaky or hits.sum() + 1 >= FITS * (hits | passes).sum()
            is_kin = bool(bug.rules) and op in bug.evidence.kin
            if (hits.any() and agrees) or (
                is_kin and (hits.any() or trial.is_flaky or passes.sum() < _FEW_PASSES)
            ):
                bug.ops, bug.rows = sorted([*bug.ops, op]), bug.rows | hits
    history.open &= ~bug.rows
    bug.on_run = fit_on_run(history, bug)


def fit_on_run(history: History, bug: Bug) -> RuleFit | None:
    trial = bug.evidence.trial
    judged = history.of(bug.ops, trial.tensor) & (bug.rows | history.passing(trial.signature))
    return fit_of(history.columns[bug.condition][judged], bug.rows[judged]) if bug.rules else None


def tells_failures_from_passes(history: History, bug: Bug) -> bool:
    """Whether passing cases have tested the bug's rule, and most of them lie outside it."""
    tests = [one for one in (bug.on_run, bug.evidence.tested) if one and one.passes]
    if tests:
        return 2 * sum(one.passes_covered for one in tests) <= sum(one.passes for one in tests)
    # A rule that names only the op is tested by the other ops.
    return not bug.length and bool(
        (history.passing(bug.evidence.trial.signature) & ~history.of(bug.ops)).any()
    )


def _claim_other_tensors(history: History, bug: Bug) -> None:
    """A crash takes all tensors of a case with it, and autograd takes a wrong forward into the gradients."""
    trial, same = bug.evidence.trial, history.same_cases(bug.rows)
    inside = same | (history.columns[bug.condition] & history.of(bug.ops) if bug.rules else False)
    alike = history.showing(trial.signature)
    if trial.signature.status is Status.WRONG_SHAPE:
        alike = (history.rows["status"] == trial.signature.status.value).to_numpy()
    for tensor in TENSORS:
        failing = history.open & alike & history.of(tensor=tensor)
        passing = history.passing(trial.signature) & history.of(tensor=tensor)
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
