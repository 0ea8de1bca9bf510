"""The one way in which a case is checked. Runs, explanations and the tests of rules all ask here.

The first call gives a verdict. Each later step takes verdicts and returns new ones in the same order.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from math import prod
from typing import Any, NamedTuple

import numpy as np

from sweep.devices.base import MISALIGNED
from sweep.judge.hidden import can_hide, other_views
from sweep.judge.own_tensors import expected_of
from sweep.judge.reference import Expected
from sweep.judge.rerun import Rerun, hides_upstream
from sweep.judge.second_opinion import Opinion, second_opinion
from sweep.judge.symptom import diagnose
from sweep.judge.verdict import fails, if_held_in, judge
from sweep.model.calls import GUARDED_ALIGNED
from sweep.model.case import Case
from sweep.model.dtypes import DTYPES
from sweep.model.job import Answer, Computed, DeviceInfo, Job, NoResult
from sweep.model.notes import LOST_DIGITS, ONE_SIDED, SATURATION, WINOGRAD, Fact, Note
from sweep.model.verdict import ALWAYS_FAILING, FAILED_AGAIN, PASSED_ONCE, Status, Verdict
from sweep.runner.chunks import batches
from sweep.runner.orders import LaneSetup
from sweep.runner.outcome import Outcome

# The tensors of one job that are to be judged.
Question = list[Expected]
# Gives an outcome for each job, or for the first ones if the device is lost on the way.
Run = Callable[[Sequence[Job]], list[Outcome]]
# A relative error of several times what rounding to 8 bits leaves.
_RUINED = 0.05
# What an acquittal takes back.
_SUSPICIONS = (
    Fact.WIDE_BOUND,
    Fact.SYMPTOM,
    Fact.OVERFLOW,
    Fact.TOO_LARGE,
    Fact.OUTLIERS,
    Fact.BIASED,
    Fact.ONE_SIDED,
)


def question_on(job: Job, tensors: Sequence[str] = ()) -> Question:
    """The question on these tensors of the job, or by default on all of them."""
    return [expected_of(job, tensor) for tensor in tensors or job.case.tensors]


class Checked(NamedTuple):
    """The verdict on one tensor, with the arrays that it rests on. Only the verdict leaves the lane."""

    verdict: Verdict
    # The job that was asked about, and what the device made of it.
    asked: Job
    outcome: Outcome
    # The job and the answer that decided: the same, unless a rerun on integers convicted the tensor.
    job: Job
    answer: Answer

    def revised(self, *notes: Note, **fields: Any) -> "Checked":
        return self._replace(verdict=self.verdict.revised(*notes, **fields))


@dataclass(frozen=True)
class Checker:
    """Callers differ only in `run`: how long they wait, and what they spend on blaming a crash."""

    label: str
    info: DeviceInfo
    setup: LaneSetup
    run: Run

    @np.errstate(all="ignore")  # a kernel's garbage holds signalling NaNs, and values that overflow
    def check(self, questions: Sequence[Question], last_use: bool = False) -> list[Checked]:
        """A verdict on each tensor, in order. With `last_use`, each reference is freed once it has served."""
        checked = self._worst_of_repeats(questions, last_use)
        for step in (self._with_second_opinions, self._with_reruns_on_integers, self._with_what_is_hidden):
            checked = step(checked, len(questions))
        return [self._excused_if_it_needs_alignment(_discounted_if_not_in_int8(one)) for one in checked]

    def check_briefly(self, questions: Sequence[Question]) -> list[Checked]:
        """The same without other operands, for a further call of a case that has passed."""
        return self._with_second_opinions(self._worst_of_repeats(questions, last_use=True), len(questions))

    def judge(self, question: Question, outcome: Outcome) -> list[Checked]:
        """The verdicts on one call, without repeats or reruns. Only `check` may say that a case passes."""
        return [self._first_verdict(expected, outcome) for expected in question]

    def _first_verdict(self, expected: Expected, outcome: Outcome) -> Checked:
        answer, tolerance = outcome.answers[expected.tensor], self.setup.tolerance
        verdict = judge(answer, expected, tolerance)
        if self.info.narrow_float32 and self.info.narrow_default in DTYPES:
            verdict = if_held_in(DTYPES[self.info.narrow_default], verdict, answer, expected)
        kernels = (one.kernel for one in (answer, outcome.answers["output"]) if isinstance(one, Computed))
        verdict = verdict._replace(
            device=self.label,
            platform=self.info.platform,
            failed=fails(verdict.status, expected.dtype.name, self.info, self.setup.strict),
            kernel=next(filter(None, kernels), None),
        )
        if outcome.note and not outcome.fault:
            verdict = verdict.revised(outcome.note, unstable=True)
        # A fault in backward casts no doubt on the output that came before it.
        elif outcome.note and answer is outcome.fault:
            verdict = verdict.revised(notes=(outcome.note, *verdict.notes), unstable=True, rerun=PASSED_ONCE)
        elif outcome.is_confirmed and answer is outcome.fault:
            verdict = verdict.revised(rerun=FAILED_AGAIN)
        if self.setup.verbose and verdict.failed:
            if isinstance(answer, NoResult):
                verdict = (
                    verdict.revised(Fact.TRACEBACK(frames=answer.traceback)) if answer.traceback else verdict
                )
            elif symptom := diagnose(answer.values, expected, tolerance):
                verdict = verdict.revised(Fact.SYMPTOM(symptom=str(symptom), picture=symptom.picture))
        return Checked(verdict, expected.job, outcome, expected.job, answer)

    def _worst_of_repeats(self, questions: Sequence[Question], last_use: bool) -> list[Checked]:
        seen: dict[int, list[Checked]] = {}
        sound = list(range(len(questions)))
        for repeats_left in reversed(range(self.setup.repeat)):
            jobs = [questions[number][0].job for number in sound]
            outcomes = dict(zip(sound, self.run(jobs) if jobs else [], strict=False))
            for number, outcome in outcomes.items():
                new = self.judge(questions[number], outcome)
                seen[number] = list(map(_worse, seen[number], new)) if number in seen else new
                if last_use and not repeats_left:
                    for expected in questions[number]:
                        expected.release()
            # Do not repeat a case that broke its process, as it has been rerun already.
            sound = [number for number, outcome in outcomes.items() if not outcome.fault]
        for number, some in seen.items():
            if any(one.verdict.cause == MISALIGNED for one in some):
                seen[number] = self._guarded_with_alignment(some)
        return list(chain.from_iterable(seen.values()))

    def _guarded_with_alignment(self, of_a_job: list[Checked]) -> list[Checked]:
        """Guard pages then miss an access that stays within the operand's last line of the cache."""
        job = of_a_job[0].job
        if job.call == GUARDED_ALIGNED:
            refusal = {"status": Status.UNSUPPORTED, "failed": False, "notes": (Fact.SAID(text=MISALIGNED),)}
            return [one.revised(**refusal, cause="") for one in of_a_job]
        question = question_on(replace(job, call=GUARDED_ALIGNED), [one.verdict.tensor for one in of_a_job])
        return self._worst_of_repeats([question], last_use=True) or of_a_job

    def _excused_if_it_needs_alignment(self, checked: Checked) -> Checked:
        """Silently wrong values are never excused."""
        is_loud = checked.verdict.status in (Status.ERROR, Status.CRASH)
        if (
            is_loud
            and self.info.may_need_alignment
            and (case := _aligned(checked.job.case)) != checked.job.case
        ):
            question = question_on(replace(checked.job, case=case), [checked.verdict.tensor])
            if any(one.verdict.passed for one in self.check_briefly([question])):
                notes = (Fact.NEEDS_ALIGNMENT(),)
                return checked.revised(status=Status.UNSUPPORTED, failed=False, cause="", notes=notes)
        return checked

    def _with_second_opinions(
        self, checked: Sequence[Checked], batch_size: int, only_if_wrong: bool = False
    ) -> list[Checked]:
        """The questions on several tensors go to the device together, as each call may mean a compilation."""
        result = list(checked)
        doubted = (
            place
            for place, one in enumerate(checked)
            if _is_past_a_bound(one.verdict)
            and not (only_if_wrong and one.verdict.status is not Status.WRONG)
        )
        for batch in batches(doubted, batch_size, lambda place: checked[place].job.case):
            expected = {n: expected_of(checked[n].job, checked[n].verdict.tensor) for n in batch}
            askers = {n: second_opinion(_values_of(checked[n]), expected[n]) for n in batch}
            # The first thing that a generator is sent must be None.
            answers: dict[int, Any] = dict.fromkeys(batch)
            while answers:
                asked = {}
                for place, answer in answers.items():
                    try:
                        asked[place] = askers[place].send(answer)
                    except StopIteration as ending:
                        result[place] = self._in_view_of(ending.value, checked[place], expected[place])
                outcomes = self.run([one.job for one in asked.values()]) if asked else []
                answers = {n: one.answers[asked[n].tensor] for n, one in zip(asked, outcomes, strict=False)}
        return result

    def _in_view_of(self, opinion: Opinion, checked: Checked, expected: Expected) -> Checked:
        if opinion is Opinion.UNEXPLAINED:
            return checked
        if opinion is Opinion.SATURATION and not self.info.saturates:
            return checked.revised(
                Fact.SATURATION(whether="which this hardware need not do"), cause=SATURATION
            )
        if opinion is Opinion.SATURATION:
            note = Fact.SATURATION(whether="as is documented for x86 without VNNI")
            # Generated operands provoke it on purpose, but a model's own can ruin the model.
            is_ruined = expected.is_arbitrary and (checked.verdict.relative_error or 0) > _RUINED
            failed = self.setup.strict or is_ruined
            return checked.revised(
                note, status=Status.IMPRECISE, cause=SATURATION, failed=failed, weak=not failed
            )
        weak = opinion is not Opinion.ROUNDING
        return checked.revised(
            status=Status.IMPRECISE,
            cause=WINOGRAD,
            failed=fails(Status.IMPRECISE, expected.dtype.name, self.info, self.setup.strict),
            weak=weak,
            notes=tuple(_notes_after_acquittal(checked, expected, weak)),
        )

    def _with_reruns_on_integers(self, checked: Sequence[Checked], batch_size: int) -> list[Checked]:
        """A rerun can turn a pass into a failure, but never a failure into a pass."""
        result = list(checked)
        doubts: dict[Rerun, list[int]] = defaultdict(list)
        for place, (verdict, asked, *_) in enumerate(checked):
            is_due = not asked.rerun_of and _needs_other_operands(verdict)
            if is_due and (rerun := Rerun.of(verdict.case, verdict.tensor)):
                doubts[rerun].append(place)
        for batch in batches(doubts, batch_size, lambda rerun: rerun.case):
            questions = [
                question_on(one.job(), [checked[n].verdict.tensor for n in doubts[one]]) for one in batch
            ]
            again = self._worst_of_repeats(questions, last_use=True)
            again = self._with_second_opinions(again, batch_size, only_if_wrong=True)
            again = self._with_what_is_hidden(again, batch_size, in_reruns=True)
            for place, second in zip(chain(*map(doubts.__getitem__, batch)), again, strict=False):
                result[place] = _reconsidered(checked[place], second)
        return result

    def _with_what_is_hidden(
        self, checked: Sequence[Checked], batch_size: int, in_reruns: bool = False
    ) -> list[Checked]:
        """An activation sets half of the outputs to zero, whatever the kernel made of them."""
        result = list(checked)

        def views() -> Iterator[tuple[int, Job]]:
            for place, one in enumerate(checked):
                is_due = can_hide(one.verdict.case) and (in_reruns or not one.asked.rerun_of)
                if is_due and one.verdict.passed and one.verdict.cause != SATURATION:
                    jobs, still_hidden = other_views(one.job)
                    if still_hidden > 0.5:
                        result[place] = one.revised(Fact.MOSTLY_HIDDEN(), weak=True)
                    yield from ((place, job) for job in jobs)

        for batch in batches(views(), batch_size, lambda pair: pair[1].case):
            again = self._worst_of_repeats([question_on(job) for _, job in batch], last_use=True)
            for (place, _), second in zip(batch, self._with_second_opinions(again, batch_size), strict=False):
                if second.verdict.failed and not result[place].verdict.failed:
                    result[place] = _overruled(result[place], second, Fact.UNHIDDEN())
        return result


def _aligned(case: Case) -> Case:
    """A strided view of one element counts as contiguous, and is as misaligned as any."""
    keys = {
        "input": "input_layout",
        "weight": "weight_layout",
        "bias": "bias_layout",
        "grad_output": "grad_layout",
    }
    misaligned = [
        keys[role]
        for role, shape, _, layout in case.operands
        if role in keys and (layout == "misaligned" or (layout == "strided" and prod(shape) <= 1))
    ]
    changes: dict[str, Any] = dict.fromkeys(misaligned, "contiguous")
    return replace(case, **changes)


def _values_of(checked: Checked) -> Any:
    assert isinstance(checked.answer, Computed)
    return checked.answer.values


def _needs_other_operands(verdict: Verdict) -> bool:
    # A misplaced term looks like lost digits too, and only integers tell the two apart.
    is_doubtful = verdict.weak or verdict.cause == LOST_DIGITS
    is_doubtful |= hides_upstream(verdict.case, verdict.tensor) and verdict.passed
    return is_doubtful and verdict.cause not in (WINOGRAD, SATURATION)


def _is_past_a_bound(verdict: Verdict) -> bool:
    """Whether it fails for the size of its errors, and for nothing else."""
    if not verdict.failed or verdict.cause not in ("", LOST_DIGITS, ONE_SIDED):
        return False
    return any(one.fact in (Fact.WRONG, Fact.IMPRECISE, Fact.ONE_SIDED) for one in verdict.notes)


def _notes_after_acquittal(checked: Checked, expected: Expected, weak: bool) -> Iterator[Note]:
    for note in checked.verdict.notes_without(*_SUSPICIONS):
        yield Fact.IMPRECISE(**note.details) if note.fact is Fact.WRONG else note
    overflowed = int(np.count_nonzero(np.isfinite(expected.rounded) & ~np.isfinite(_values_of(checked))))
    if overflowed and not expected.has_nonfinite:
        yield Fact.OVERFLOW(elements=overflowed)
    yield Fact.WINOGRAD()
    if weak:
        yield Fact.SOME_TERMS()


def _reconsidered(first: Checked, second: Checked) -> Checked:
    other = "other " if first.job.case == second.job.case else ""
    # Rounding on integers must not explain away a failure that its own second opinion did not.
    if second.verdict.status in ALWAYS_FAILING or (
        second.verdict.cause == WINOGRAD and not first.verdict.failed
    ):
        return _overruled(first, second, Fact.RERUN_CONVICTED(other=other))
    return first.revised(Fact.RERUN_PASSED(other=other)) if isinstance(second.answer, Computed) else first


def _overruled(first: Checked, second: Checked, lead: Note) -> Checked:
    """The new verdict keeps the figures of the case's own operands."""
    old, new = first.verdict, second.verdict
    notes = (lead, *new.notes)
    if before := old.notes_without(Fact.SYMPTOM):
        notes += (Fact.BEFORE_THE_RERUN(), *before)
    verdict = old.revised(
        status=new.status,
        cause=new.cause,
        failed=new.failed,
        weak=new.weak and new.cause == WINOGRAD,
        unstable=old.unstable or new.unstable,
        notes=notes,
    )
    return first._replace(verdict=verdict, job=second.job, answer=second.answer)


def _discounted_if_not_in_int8(checked: Checked) -> Checked:
    """Wrong values are a bug whichever kernel gave them, but right ones say nothing of the integer kernel."""
    answer = checked.answer
    # A user's own layer is checked as the library runs it.
    is_judged = checked.verdict.failed or checked.asked.case.source.supplied
    if isinstance(answer, Computed) and answer.not_in_int8 and not is_judged:
        return checked.revised(
            status=Status.UNSUPPORTED, weak=False, notes=(Fact.SAID(text=answer.not_in_int8),)
        )
    return checked


def _worse(kept: Checked, new: Checked) -> Checked:
    """The worse of the verdict so far and that of one more repeat."""

    def badness(one: Checked) -> tuple[bool, int, float]:
        return one.verdict.failed, list(Status).index(one.verdict.status), one.verdict.error_ratio or 0

    worse, one, other = max(kept, new, key=badness), kept.verdict, new.verdict
    if worse.verdict.failed:
        both = one.failed and other.failed and PASSED_ONCE not in (one.rerun, other.rerun)
        worse = worse.revised(rerun=FAILED_AGAIN if both else PASSED_ONCE)
    if (one.status, one.digest) == (other.status, other.digest) and not (one.unstable or other.unstable):
        return worse
    notes = worse.verdict.notes_without(Fact.REPEATS_DIFFERED)
    return worse.revised(Fact.REPEATS_DIFFERED(), notes=notes, unstable=True)
