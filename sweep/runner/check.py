"""The one way in which a case is checked. Runs, explanations and the tests of rules all ask here."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from sweep.judge.hidden import can_hide, other_views
from sweep.judge.own_tensors import expected_of
from sweep.judge.reference import Expected
from sweep.judge.rerun import Rerun, hides_upstream
from sweep.judge.second_opinion import Asking, Opinion, second_opinion
from sweep.judge.symptom import diagnose
from sweep.judge.verdict import fails, judge
from sweep.model.job import Answer, Computed, DeviceInfo, Job, NoResult
from sweep.model.notes import LOST_DIGITS, SATURATION, WINOGRAD, Fact, Note
from sweep.model.row import ALWAYS_FAILING, Row, Status
from sweep.runner.blame import Outcome
from sweep.runner.chunks import batches
from sweep.runner.orders import LaneSetup

# The tensors of one job that are to be judged.
Question = list[Expected]
# Gives an outcome for each job, or for the first ones if the device is lost on the way.
Run = Callable[[Sequence[Job]], list[Outcome]]
# What an acquittal takes back.
_SUSPICIONS = (Fact.WIDE_BOUND, Fact.SYMPTOM, Fact.OVERFLOW, Fact.TOO_LARGE, Fact.OUTLIERS, Fact.BIASED)


def question_on(job: Job, tensors: Sequence[str] = ()) -> Question:
    """By default on all its tensors."""
    return [expected_of(job, tensor) for tensor in tensors or job.case.tensors]


@dataclass
class Sighting:
    """The verdict on one tensor, with what it rests on."""

    row: Row
    # The job that was asked about, and what the device made of it.
    asked: Job
    outcome: Outcome
    # The job and the answer that decided: the same, unless a rerun on integers convicted the tensor.
    job: Job
    answer: Answer

    @property
    def passed(self) -> bool:
        return not self.row.failed and self.row.status is not Status.UNSUPPORTED


@dataclass(frozen=True)
class Checker:
    """Callers differ only in `run`: how long they wait, and what they spend on blaming a crash."""

    label: str
    info: DeviceInfo
    setup: LaneSetup
    run: Run

    @np.errstate(invalid="ignore")  # a kernel's garbage holds signalling NaNs
    def check(self, questions: Sequence[Question], last_use: bool = False) -> list[list[Sighting]]:
        """The sightings of each question. With `last_use`, each reference is freed once it has served."""
        seen = self._worst_of_repeats(questions, last_use)
        sightings = [one for some in seen for one in some]
        self._ask_second_opinions(sightings, len(questions))
        self._rerun_on_integers(list(filter(_needs_other_operands, sightings)), len(questions))
        self._look_at_what_is_hidden([one for one in sightings if not one.asked.rerun_of], len(questions))
        for one in sightings:
            _discount_if_not_in_int8(one)
        return seen

    def judge(self, question: Question, outcome: Outcome) -> list[Sighting]:
        """The verdicts on one call, without repeats or reruns. Only `check` may say that a case passes."""
        return [self._sighting(expected, outcome) for expected in question]

    def _worst_of_repeats(self, questions: Sequence[Question], last_use: bool) -> list[list[Sighting]]:
        seen: dict[int, list[Sighting]] = {}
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
        return list(seen.values())

    def _rerun_on_integers(self, weak: Sequence[Sighting], batch_size: int) -> None:
        """A rerun can turn a pass into a failure, but never a failure into a pass."""
        doubts: dict[Rerun, list[Sighting]] = defaultdict(list)
        for one in weak:
            if not one.asked.rerun_of and (rerun := Rerun.of(one.row.case, one.row.tensor)):
                doubts[rerun].append(one)
        for batch in batches(doubts, batch_size, lambda rerun: rerun.case):
            questions = [question_on(one.job(), [doubt.row.tensor for doubt in doubts[one]]) for one in batch]
            seen = self._worst_of_repeats(questions, True)
            wrong = [one for some in seen for one in some if one.row.status is Status.WRONG]
            self._ask_second_opinions(wrong, batch_size)
            self._look_at_what_is_hidden([one for some in seen for one in some], batch_size)
            for rerun, some in zip(batch, seen, strict=False):
                for first, second in zip(doubts[rerun], some, strict=True):
                    _reconsider(first, second)

    def _look_at_what_is_hidden(self, sightings: Sequence[Sighting], batch_size: int) -> None:
        """An activation sets half of the outputs to zero, whatever the kernel made of them."""

        def views() -> Iterator[tuple[Sighting, Job]]:
            for one in sightings:
                if can_hide(one.row.case) and one.passed and one.row.cause != SATURATION:
                    jobs, still_hidden = other_views(one.job)
                    yield from ((one, job) for job in jobs)
                    if still_hidden > 0.5:
                        one.row.weak = True
                        one.row.notes.append(Fact.MOSTLY_HIDDEN())

        for batch in batches(views(), batch_size, lambda pair: pair[1].case):
            seen = [one for (one,) in self._worst_of_repeats([question_on(job) for _, job in batch], True)]
            self._ask_second_opinions(seen, batch_size)
            for (first, _), second in zip(batch, seen, strict=False):
                if second.row.failed and not first.row.failed:
                    _overrule(first, second, Fact.UNHIDDEN())

    def _ask_second_opinions(self, sightings: Sequence[Sighting], batch_size: int) -> None:
        """The questions on several tensors go to the device together, as each call may mean a compilation."""
        doubted = (one for one in sightings if _is_past_a_bound(one.row))
        for batch in batches(doubted, batch_size, lambda one: one.job.case):
            inquiries = [self._inquiry(one) for one in batch]
            asked = {inquiry: next(inquiry, None) for inquiry in inquiries}
            while pending := [(inquiry, question) for inquiry, question in asked.items() if question]:
                outcomes, asked = self.run([question.job for _, question in pending]), {}
                for (inquiry, question), outcome in zip(pending, outcomes, strict=False):
                    with suppress(StopIteration):
                        asked[inquiry] = inquiry.send(outcome.answers[question.tensor])

    def _inquiry(self, sighting: Sighting) -> Asking[None]:
        assert isinstance(sighting.answer, Computed)
        row, expected = sighting.row, expected_of(sighting.job, sighting.row.tensor)
        opinion = yield from second_opinion(sighting.answer.values, expected)
        if opinion is Opinion.SATURATION:
            whether = (
                "as is documented for x86 without VNNI"
                if self.info.saturates
                else "which this hardware need not do"
            )
            row.cause, row.notes = SATURATION, [*row.notes, Fact.SATURATION(whether=whether)]
            if self.info.saturates:
                row.status, row.failed, row.weak = Status.IMPRECISE, self.setup.strict, True
        elif opinion is not Opinion.UNEXPLAINED:
            row.status, row.cause, row.weak = Status.IMPRECISE, WINOGRAD, opinion is not Opinion.ROUNDING
            row.failed = fails(row.status, expected.format.name, self.info, self.setup.strict)
            row.notes = _notes_after_acquittal(row, sighting.answer, expected)

    def _sighting(self, expected: Expected, outcome: Outcome) -> Sighting:
        job, answer, tolerance = expected.job, outcome.answers[expected.tensor], self.setup.tolerance
        verdict = judge(answer, expected, tolerance)
        failed = fails(verdict.status, expected.format.name, self.info, self.setup.strict)
        row = Row(job.planned, self.label, self.info.platform, expected.tensor, verdict.status, failed)
        vars(row).update(verdict.figures, notes=verdict.notes, weak=bool(verdict.doubt))
        kernels = (one.kernel for one in (answer, outcome.answers["output"]) if isinstance(one, Computed))
        row.kernel = next(filter(None, kernels), None)
        # A fault in backward casts no doubt on the output that came before it.
        if outcome.note and (not outcome.fault or answer is outcome.fault):
            row.notes.insert(0 if outcome.fault else len(row.notes), outcome.note)
            row.unstable = True
        if verdict.doubt:
            row.notes.append(verdict.doubt())
        if self.setup.verbose and failed and isinstance(answer, Computed):
            symptom = diagnose(answer.values, expected, tolerance)
            row.notes += [Fact.SYMPTOM(symptom=str(symptom), picture=symptom.picture)] if symptom else []
        if self.setup.verbose and isinstance(answer, NoResult) and answer.traceback:
            row.notes.append(Fact.TRACEBACK(frames=answer.traceback))
        return Sighting(row, job, outcome, job, answer)


def _needs_other_operands(sighting: Sighting) -> bool:
    row = sighting.row
    # A misplaced term looks like lost digits too, and only integers tell the two apart.
    is_doubtful = row.weak or row.cause == LOST_DIGITS
    is_doubtful |= hides_upstream(row.case, row.tensor) and sighting.passed
    return is_doubtful and row.cause not in (WINOGRAD, SATURATION)


def _is_past_a_bound(row: Row) -> bool:
    """Whether it fails for the size of its errors, and for nothing else."""
    is_too_far = any(one.fact in (Fact.WRONG, Fact.IMPRECISE) for one in row.notes)
    return row.failed and is_too_far and row.cause in ("", LOST_DIGITS)


def _notes_after_acquittal(row: Row, answer: Computed, expected: Expected) -> list[Note]:
    kept = (note for note in row.notes if note.fact not in _SUSPICIONS)
    notes = [Fact.IMPRECISE(**one.details) if one.fact is Fact.WRONG else one for one in kept]
    overflowed = int(np.count_nonzero(np.isfinite(expected.rounded) & ~np.isfinite(answer.values)))
    if overflowed and not expected.has_nonfinite:
        notes.append(Fact.OVERFLOW(elements=overflowed))
    return [*notes, Fact.WINOGRAD(), *([Fact.SOME_TERMS()] if row.weak else [])]


def _reconsider(first: Sighting, second: Sighting) -> None:
    row, other = first.row, "other " if first.row.case.fill == "integers" else ""
    # Rounding on integers must not explain away a failure that its own second opinion did not.
    if second.row.status in ALWAYS_FAILING or (second.row.cause == WINOGRAD and not row.failed):
        _overrule(first, second, Fact.RERUN_CONVICTED(other=other))
    elif isinstance(second.answer, Computed):
        row.notes.append(Fact.RERUN_PASSED(other=other))


def _overrule(first: Sighting, second: Sighting, lead: Note) -> None:
    """The row keeps the figures of its own operands."""
    row = first.row
    before = [note for note in row.notes if note.fact is not Fact.SYMPTOM]
    row.status, row.cause, row.failed = second.row.status, second.row.cause, second.row.failed
    row.weak = second.row.weak and second.row.cause == WINOGRAD
    row.unstable |= second.row.unstable
    row.notes = [lead, *second.row.notes, *([Fact.BEFORE_THE_RERUN(), *before] if before else [])]
    first.job, first.answer = second.job, second.answer


def _discount_if_not_in_int8(sighting: Sighting) -> None:
    """Wrong values are a bug whichever kernel gave them, but right ones say nothing of the integer kernel."""
    row, answer = sighting.row, sighting.answer
    if isinstance(answer, Computed) and answer.not_in_int8 and not row.failed:
        row.status, row.weak, row.notes = Status.UNSUPPORTED, False, [Fact.SAID(text=answer.not_in_int8)]


def _worse(kept: Sighting, new: Sighting) -> Sighting:
    """The worse of the verdict so far and that of one more repeat."""

    def badness(one: Sighting) -> tuple[bool, int, float]:
        return one.row.failed, list(Status).index(one.row.status), one.row.error_ratio or 0

    worse, one, other = max(kept, new, key=badness), kept.row, new.row
    if (one.status, one.digest) != (other.status, other.digest) or one.unstable or other.unstable:
        worse.row.unstable = True
        if all(note.fact is not Fact.REPEATS_DIFFERED for note in worse.row.notes):
            worse.row.notes.append(Fact.REPEATS_DIFFERED())
    return worse
