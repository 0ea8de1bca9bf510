"""Finding whose fault a failure is.

A kernel that corrupts memory can kill a later, innocent case, and the system can kill any. So a fault
counts against a case only when it shows again with that case alone in a fresh process. One that does not
is still never dropped, a kill from outside and a slow first call apart: it goes to the earlier case that
brings it on, or else stays where it showed, with a note.
"""

from bisect import bisect_left
from dataclasses import dataclass, field

from sweep.judge.operands import make_job
from sweep.model.case import Case
from sweep.model.job import Job, NoResult
from sweep.model.row import Blame, Status
from sweep.runner.process import Answers, Attempt, DeviceProcess, Fault

_RERUNS_ALONE = 3


@dataclass
class Outcome:
    """An answer for every tensor of a job."""

    answers: Answers
    note: str = ""
    unstable: bool = False
    fault: Fault | None = None
    blames: list[Blame] = field(default_factory=list)

    @classmethod
    def of(cls, job: Job, answers: Answers, fault: Fault | None = None, note: str = "") -> "Outcome":
        missing = NoResult(Status.ERROR, "the device gave no answer for this tensor")
        if fault:
            missing = NoResult(fault.status, f"{note}: {fault.message}" if note else fault.message)
            if answers.keys() >= set(job.case.tensors):  # it failed after its last answer
                answers = {name: answers[name] for name in job.case.tensors[:-1]}
        complete = {name: answers.get(name, missing) for name in job.case.tensors}
        return cls(complete, "" if fault else note, unstable=bool(note), fault=fault)


def run_alone(process: DeviceProcess, job: Job, limit: float | None = None) -> Outcome:
    process.start()
    attempt = process.attempt([[job]], limit)
    return Outcome.of(job, (attempt.partial or attempt.finished[0])[0], attempt.fault)


def investigate(process: DeviceProcess, job: Job, first: Attempt) -> Outcome:
    """Settle a job that was not in a pack with others when `first` failed on it."""
    fault, was_alone = first.fault, not first.company
    assert fault is not None
    if was_alone and fault.status is Status.ERROR:
        return Outcome.of(job, first.partial[0], fault)

    again = run_alone(process, job)
    if again.fault and again.fault.killed:
        again = run_alone(process, job)
    if again.fault or fault.killed:
        return again

    for _ in range(_RERUNS_ALONE - 1):
        if (rerun := run_alone(process, job)).fault and not rerun.fault.killed:
            return Outcome.of(job, first.partial[0], fault, "only sometimes, even alone in a fresh process")
    if was_alone and fault.status is Status.TIMEOUT:
        return Outcome.of(
            job, again.answers, note=f"passed its reruns, after a slow first call: {fault.message}"
        )
    if not _fails_after(process, first.company, job):
        note = f"only sometimes: it passed {_RERUNS_ALONE} reruns alone in a fresh process"
        return Outcome.of(job, first.partial[0], fault, note)

    # The shortest stretch of the company that still brings the fault on starts with the likeliest cause.
    company = first.company
    lengths = range(1, len(company))
    length = 1 + bisect_left(lengths, True, key=lambda n: _fails_after(process, company[-n:], job))
    culprit = company[-length]
    if not _fails_after(process, [culprit], job):
        note = f"only in company: it passes alone, but not after the {length} cases from `{culprit}` on"
        return Outcome.of(job, first.partial[0], fault, note)
    outcome = Outcome.of(job, again.answers, note=f"passes alone, but failed in company, after `{culprit}`")
    accusation = (
        f"only in company: it passes, but `{job.case}` then fails in the same process: {fault.message}"
    )
    outcome.blames.append(Blame(culprit.id, process.spec.label, fault.status, accusation))
    return outcome


def _fails_after(process: DeviceProcess, company: list[Case], job: Job) -> bool:
    if not company:
        return False
    process.start()
    for case in company:
        if process.attempt([[make_job(case)]]).fault:
            return False
    fault = process.attempt([[job]]).fault
    process.stop()
    return fault is not None and not fault.killed
