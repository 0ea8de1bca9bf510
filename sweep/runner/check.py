"""The one way in which a case is checked. Runs, explanations and the tests of rules all ask here."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sweep.judge.own_tensors import expected_of
from sweep.judge.reference import Expected
from sweep.judge.rerun import Rerun
from sweep.judge.symptom import diagnose
from sweep.judge.verdict import fails, judge
from sweep.model.job import Answer, Computed, DeviceInfo, Job
from sweep.model.notes import Fact
from sweep.model.row import ALWAYS_FAILING, Row, Status
from sweep.runner.blame import Outcome
from sweep.runner.chunks import batches
from sweep.runner.orders import LaneSetup

# The tensors of one job that are to be judged.
Question = list[Expected]
# Gives an outcome for each job, or for the first ones if the device is lost on the way.
Run = Callable[[Sequence[Job]], list[Outcome]]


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

    def check(self, questions: Sequence[Question], last_use: bool = False) -> list[list[Sighting]]:
        """The sightings of each question. With `last_use`, each reference is freed once it has served."""
        seen = self._worst_of_repeats(questions, last_use)
        self._rerun_on_integers([one for some in seen for one in some if one.row.weak], len(questions))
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
                for expected in questions[number] if last_use and not repeats_left else ():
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
            for rerun, seen in zip(batch, self._worst_of_repeats(questions, True), strict=False):
                for first, second in zip(doubts[rerun], seen, strict=True):
                    _reconsider(first, second)

    def _sighting(self, expected: Expected, outcome: Outcome) -> Sighting:
        job, answer, tolerance = expected.job, outcome.answers[expected.tensor], self.setup.tolerance
        verdict = judge(answer, expected, tolerance)
        failed = fails(verdict.status, expected.format.name, self.info, self.setup.strict)
        row = Row(job.planned, self.label, self.info.platform, expected.tensor, verdict.status, failed)
        vars(row).update(verdict.figures, notes=verdict.notes, weak=bool(verdict.doubt))
        if isinstance(output := outcome.answers["output"], Computed):
            row.kernel = output.kernel
        # A fault in backward casts no doubt on the output that came before it.
        if outcome.note and (not outcome.fault or answer is outcome.fault):
            row.notes.insert(0 if outcome.fault else len(row.notes), outcome.note)
            row.unstable = True
        if verdict.doubt:
            row.notes.append(verdict.doubt())
        if self.setup.verbose and failed and isinstance(answer, Computed):
            symptom = diagnose(answer.values, expected, tolerance)
            row.notes += [Fact.SYMPTOM(symptom=str(symptom), picture=symptom.picture)] if symptom else []
        return Sighting(row, job, outcome, job, answer)


def _reconsider(first: Sighting, second: Sighting) -> None:
    row, other = first.row, "other " * (first.row.case.fill == "integers")
    if second.row.status in ALWAYS_FAILING:
        before = [note for note in row.notes if note.fact is not Fact.SYMPTOM]
        row.status, row.cause, row.failed, row.weak = second.row.status, second.row.cause, True, False
        row.unstable |= second.row.unstable
        row.notes = [Fact.RERUN_CONVICTED(other=other), *second.row.notes, Fact.BEFORE_THE_RERUN(), *before]
        first.job, first.answer = second.job, second.answer
    elif isinstance(second.answer, Computed):
        row.notes.append(Fact.RERUN_PASSED(other=other))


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
