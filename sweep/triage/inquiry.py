"""The experiments on one failure: bring it on, shrink it, find its boundary, and look at its values."""

import re
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import pandas as pd

from sweep.cases.neighbours import in_other_ranks, work_of
from sweep.judge.operands import OperandSource
from sweep.judge.own_tensors import expected_of
from sweep.judge.symptom import Symptom, diagnose
from sweep.model.case import Case
from sweep.model.job import Array, Computed
from sweep.model.verdict import Status
from sweep.runner.check import Checked
from sweep.store.findings import RuleFit
from sweep.triage.boundary import Explorer
from sweep.triage.columns import expression_of
from sweep.triage.history import History
from sweep.triage.probe import GRACE_SECONDS, Prober
from sweep.triage.rules import Rule, learn_rule
from sweep.triage.shrink import shrink
from sweep.triage.trial import Signature, Trial, reproduce

_SEEDS_TRIED = 3
_STARTS = 40
_LOOKS = 6
_SHARE_FOR_REPRODUCING, _SHARE_FOR_SHRINKING = 0.6, 0.7
_ROOMY_WORK = 200_000


@dataclass(eq=False)
class Evidence:
    trial: Trial
    message: str
    rule: Rule
    tested: RuleFit | None = None
    # Of the smallest case; None if the device did not show the failure again.
    checked: Checked | None = None
    shrunk: bool = False
    # How long the device was given for that case.
    seconds: float = 60
    symptom: Symptom | None = None
    symptom_case: Case | None = None
    # The op's 1d, 2d and 3d kin on which the rule holds for a case that fails the same way.
    kin: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Inquiry:
    """A look into the rows in `failing`, which share their op, tensor and signature."""

    history: History
    failing: Array
    passing: Array
    tensor: str
    signature: Signature
    # Cases that belong to another bug.
    avoid: Callable[[Case], bool]
    # What is known of the bug already, if only one wide rule for all these rows is wanted.
    to_widen: Evidence | None = None

    def is_answered_by(self, evidence: Evidence) -> bool:
        trial = evidence.trial
        covered = self.failing & self.history.of([trial.case.op]) & self.history.columns[str(evidence.rule)]
        is_alike = (trial.tensor, trial.signature) == (self.tensor, self.signature)
        return is_alike and not self.to_widen and bool(covered.any())

    def from_rows(self, note: str) -> Evidence:
        if self.to_widen:
            examples = self.history.examples(self.failing, self.passing)
            return replace(
                self.to_widen, rule=learn_rule(examples, self.to_widen.trial.case, wide=True), tested=None
            )
        (place,) = self.history.smallest(self.failing, 1)
        case = self.history.case_at(place)
        rule = learn_rule(self.history.examples(self.failing, self.passing), case)
        message = str(self.history.rows["message"].iat[place])
        return Evidence(Trial(case, self.tensor, self.signature), message, rule, notes=[note])

    def on_device(self, prober: Prober, budget: float, to_reproduce: float = 0) -> Evidence:
        """The budget bounds all of it but a first and a last call. `to_reproduce` is more time for that."""
        if self.to_widen:
            evidence = replace(self.to_widen, kin=set())
            self._find_boundary(evidence, [], prober, (1 - _SHARE_FOR_SHRINKING) * budget)
            return evidence
        began = time.monotonic()
        trial = self._reproduce(prober, deadline := began + _SHARE_FOR_REPRODUCING * budget + to_reproduce)
        if trial is None:
            late = " within the budget" if time.monotonic() > deadline else ""
            return self.from_rows(f"It did not fail again{late}, so this is what the run's own rows say.")
        end = min(time.monotonic(), began + to_reproduce) + budget
        deadline = end - (1 - _SHARE_FOR_SHRINKING) * max(end - time.monotonic(), 0)
        shrunk = shrink(prober, trial, deadline, self.avoid)
        checked = shrunk.trial.afresh().run(prober)
        if not trial.shows_in(checked):
            # An earlier call left something behind in the worker, so now each gets its own.
            shrunk = shrink(prober, trial.afresh(), deadline, self.avoid)
            checked = shrunk.trial.run(prober)
        trial = shrunk.trial
        evidence = Evidence(trial, checked.verdict.message, Rule(()), None, checked, shrunk.finished)
        evidence.seconds = prober.limit_for([trial.case])
        evidence.notes += self._about_fusion(trial, prober)
        if trial.earlier:
            evidence.rule = learn_rule(self._examples(trial), trial.case)
            self._look_at_values(evidence, [checked], prober)
            return evidence
        failing = self._find_boundary(evidence, shrunk.seen, prober, max(end - time.monotonic(), 0))
        if isinstance(checked.answer, Computed):
            roomy = sorted((case for case in failing if work_of(case) < _ROOMY_WORK), key=_room)[-_LOOKS:]
            others = []
            with prober.until(end + GRACE_SECONDS):
                for case in reversed(roomy):
                    others.append(replace(trial, case=case).run(prober))
            self._look_at_values(evidence, others or [checked], prober)
        return evidence

    def on_own_tensors(self, prober: Prober, budget: float, tensors: OperandSource) -> Evidence:
        """The first bad layer is cut down. There are no other tensors on which to test a rule."""
        evidence = self.from_rows("The layer did not fail again on its own.")
        case = self.history.case_at(int(self.failing.argmax()))
        trial = Trial(case, self.tensor, self.signature, own=tensors(case))
        if not trial.shows_in(first := trial.afresh().run(prober)):
            return evidence
        prober.lose_patience(least=2)
        shrunk = shrink(prober, trial, time.monotonic() + budget, lambda _: False)
        checked = shrunk.trial.afresh().run(prober)
        evidence = Evidence(
            shrunk.trial, checked.verdict.message, evidence.rule, None, checked, shrunk.finished
        )
        self._look_at_values(evidence, [first], prober)
        return evidence

    def _examples(self, trial: Trial) -> pd.DataFrame:
        """A pass proves little where the failure needs luck."""
        return self.history.examples(self.failing, self.passing & (not trial.is_flaky))

    def _find_boundary(
        self, evidence: Evidence, seen: Sequence[Checked], prober: Prober, budget: float
    ) -> list[Case]:
        """Sets the rule and the ops that share it. Returns failing cases within it."""
        trial, starts = evidence.trial, self.history.some_cases(self.failing, _STARTS)
        explorer = Explorer(prober, trial, self._examples(trial), self.avoid, wide=bool(self.to_widen))
        boundary = explorer.explore(seen, starts, budget)
        evidence.rule, evidence.tested = boundary.rule, boundary.tested
        holds = expression_of(str(evidence.rule)).holds
        with prober.until(time.monotonic() + GRACE_SECONDS):
            for case in (kin for one in boundary.failing[:_LOOKS] for kin in in_other_ranks(one)):
                wanted = case.op not in evidence.kin and holds(case.flat()) and not self.avoid(case)
                if wanted and trial.shows_in(replace(trial, case=case).run(prober)):
                    evidence.kin.add(case.op)
        return boundary.failing

    def _about_fusion(self, trial: Trial, prober: Prober) -> list[str]:
        if trial.case == (bare := trial.case.unfused):
            all_fused = all(
                "fused" in case.features for case in self.history.some_cases(self.failing, _STARTS)
            )
            note = "The bug is in the convolution: it fails without the ops around it too."
            return [note] if all_fused else []
        if not replace(trial, case=bare).run(prober).verdict.passed:
            return []
        return ["The bug is in the fusion: the same convolution passes without the ops around it."]

    def _reproduce(self, prober: Prober, deadline: float) -> Trial | None:
        prober.patience, prober.slowest = None, 0
        for place in self.history.smallest(self.passing, 1):
            next(prober.look([self.history.case_at(place)], self.tensor))
        if self.signature.status is Status.TIMEOUT:
            prober.lose_patience(least=1)
        for place in self.history.smallest(self.failing, _SEEDS_TRIED):
            start = Trial(self.history.case_at(place), self.tensor, self.signature)
            trial = reproduce(
                prober, start, self.history.rows.iloc[place], partial(self.history.before, place), deadline
            )
            if trial or time.monotonic() > deadline:
                return trial
        return None

    def _look_at_values(self, evidence: Evidence, checks: Sequence[Checked], prober: Prober) -> None:
        """Take the symptom that most cases share, since that of any one case may be chance."""
        found = []
        for one in filter(evidence.trial.shows_in, checks):
            if isinstance(one.answer, Computed):
                symptom = diagnose(
                    one.answer.values, expected_of(one.job, self.tensor), prober.setup.tolerance
                )
                if symptom:
                    found.append((symptom, one.job.case))
        places = Counter(_without_numbers(symptom.place) for symptom, _ in found)
        resemblances = Counter(
            _without_numbers(symptom.resemblance) for symptom, _ in found if symptom.resemblance
        )

        def support(symptom: Symptom) -> int:
            resemblance = resemblances[_without_numbers(symptom.resemblance or "")]
            return places[_without_numbers(symptom.place)] + (
                resemblance if resemblance > 1 else -resemblance
            )

        if found:
            evidence.symptom, evidence.symptom_case = max(found, key=lambda item: support(item[0]))


def _without_numbers(words: str) -> str:
    return re.sub(r"[-+]?[0-9.]+ ?|s\b", "", words)


def _room(case: Case) -> tuple[bool, int, int]:
    """In the smallest case every place is the first and the last, so a symptom needs one with room."""
    widths = (case.batch, case.groups, case.in_channels // case.groups, case.out_channels // case.groups)
    room = sum(min(n, 3) for n in (*widths, *case.kernel)) + sum(
        min(n, 5) for n in (*case.size, *case.output_size)
    )
    # Padding past the kernel and strides past it leave places that nothing reaches.
    axes = zip(case.leading_pads, case.stride, case.dilation, case.kernel, strict=True)
    room -= sum(
        (pad >= kernel) + (stride > kernel) + (dilation > 1) for pad, stride, dilation, kernel in axes
    )
    return (
        case.fill not in ("ones", "zeros", "nonfinite") and case.grad_layout != "expanded",
        room,
        -work_of(case),
    )
