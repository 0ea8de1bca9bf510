"""Finding whose fault a failure is.

A kernel that corrupts memory can kill a later, innocent case, and the system can kill any. So a failing case
is run again, alone in a fresh process. If it then passes, the fault goes to the earlier case that brings it
on, or else stays where it showed, with a note. Only a kill from outside and a slow first call are forgiven.
"""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import chain

from sweep.judge.operands import OperandSource
from sweep.model.case import Case
from sweep.model.job import Job, NoResult
from sweep.model.notes import Fact, Note
from sweep.model.row import Blame, Status
from sweep.runner.process import Answers, Attempt, DeviceProcess, Fault

_RERUNS_ALONE = 3
_REPEATS_IN_ONE_PROCESS, _OTHERS_TRIED = 16, 5


@dataclass
class Outcome:
    """An answer for every tensor of a job."""

    answers: Answers
    fault: Fault | None = None
    # What further calls showed, if they behaved otherwise.
    note: Note | None = None
    blames: list[Blame] = field(default_factory=list)

    @classmethod
    def of(
        cls, job: Job, answers: Answers, fault: Fault | None = None, note: Note | None = None
    ) -> "Outcome":
        missing = fault or NoResult(Status.ERROR, "the device gave no answer for this tensor")
        if fault and answers.keys() >= set(job.case.tensors):  # it failed after its last answer
            answers = {name: answers[name] for name in job.case.tensors[:-1]}
        return cls({name: answers.get(name, missing) for name in job.case.tensors}, fault, note)


def run_alone(process: DeviceProcess, job: Job, limit: float | None = None) -> Outcome:
    process.start()
    attempt = process.attempt([[job]], limit)
    return Outcome.of(job, (attempt.partial or attempt.finished[0])[0], attempt.fault)


def investigate(process: DeviceProcess, job: Job, first: Attempt, source: OperandSource) -> Outcome:
    """Find out why a job failed that had a pack to itself. `first` is the attempt in which it did."""
    fault, was_alone = first.fault, not first.company
    assert fault is not None
    if was_alone and fault.status is Status.ERROR:
        return Outcome.of(job, first.partial[0], fault)
    # A GPU's worker is slow to start, so an error that did it no harm is tried again in the same one.
    if fault.survived and (repeated := process.attempt([[job]]).fault) and repeated.cause == fault.cause:
        return Outcome.of(job, first.partial[0], fault)

    again = run_alone(process, job)
    if again.fault and again.fault.killed:
        again = run_alone(process, job)
    if again.fault or fault.killed:
        return again

    def unsettled(note: Note) -> Outcome:
        return Outcome.of(job, first.partial[0], fault, note)

    for _ in range(_RERUNS_ALONE - 1):
        if (rerun := run_alone(process, job)).fault and not rerun.fault.killed:
            return unsettled(Fact.SOMETIMES_ALONE())
    if was_alone and fault.status is Status.TIMEOUT:
        return Outcome.of(job, again.answers, note=Fact.SLOW_FIRST_CALL(text=fault.message))
    suspects, first_suffices = find_culprit(first.company, partial(_fails_after, process, job, source))
    if not suspects:
        return unsettled(Fact.SOMETIMES(count=_RERUNS_ALONE))
    if not first_suffices:
        return unsettled(Fact.IN_COMPANY(count=len(suspects), case=suspects[0].line))
    if _is_harmful_by_itself(process, job, source, first.company, suspects):
        return unsettled(Fact.HARMS_ITSELF())
    outcome = Outcome.of(job, again.answers, note=Fact.FAILED_AFTER(case=suspects[0].line))
    accusation = Fact.BREAKS_CASE(case=job.case.line, text=fault.message)
    outcome.blames.append(Blame(suspects[0].id, process.spec.label, fault.status, accusation, fault.cause))
    return outcome


def find_culprit(company: list[Case], fails_after: Callable[[list[Case]], bool]) -> tuple[list[Case], bool]:
    """The shortest end of the company that brings a failure on, and whether its first case does so alone."""
    if not company or not fails_after(company):
        return [], False
    length = 1 + bisect_left(range(1, len(company)), True, key=lambda n: fails_after(company[-n:]))
    return company[-length:], fails_after([company[-length]])


def _is_harmful_by_itself(
    process: DeviceProcess, job: Job, source: OperandSource, company: list[Case], suspects: list[Case]
) -> bool:
    """A case that corrupts memory may survive in a fresh process, and fail only once the heap has been used.

    It then also breaks its process when it comes first, or fails after most other cases too.
    """
    process.start()
    jobs = chain([job] * _REPEATS_IN_ONE_PROCESS, map(source, company[-_REPEATS_IN_ONE_PROCESS:]))
    fault = next(filter(None, (process.attempt([[one]]).fault for one in jobs)), None)
    process.stop()
    if (fault and not fault.killed) or not _fails_after(process, job, source, suspects[:1]):
        return True
    others = [case for case in company if case.shapes not in (suspects[0].shapes, job.case.shapes)]
    tried = others[:: max(len(others) // _OTHERS_TRIED, 1)]
    return 2 * sum(_fails_after(process, job, source, [other]) for other in tried) > len(tried)


def _fails_after(process: DeviceProcess, job: Job, source: OperandSource, company: list[Case]) -> bool:
    process.start()
    if any(process.attempt([[source(case)]]).fault for case in company):
        return False
    fault = process.attempt([[job]]).fault
    process.stop()
    return fault is not None and not fault.killed
