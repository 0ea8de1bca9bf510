"""What came of giving one job to a device."""

from collections.abc import Mapping
from dataclasses import dataclass

from sweep.model.case import Case
from sweep.model.job import Answer, Job, NoResult
from sweep.model.notes import Note
from sweep.model.verdict import Blame, Status

_NO_ANSWER = NoResult(Status.ERROR, "the device gave no answer for this tensor")


@dataclass(frozen=True)
class Fault(NoResult):
    """How a worker failed: an error, a crash or a timeout."""

    # SIGKILL comes from the system or a person more often than from a kernel.
    killed: bool = False
    waited: float = 0  # seconds, for a timeout
    # For an error: the worker is still fit for use.
    survived: bool = False
    # The latest cases that the worker had run before.
    earlier: tuple[Case, ...] = ()

    @property
    def is_own_crash(self) -> bool:
        return self.status is Status.CRASH and not self.killed


@dataclass(frozen=True)
class Outcome:
    """An answer for every tensor of a job. The fault stands in for those that the worker did not give."""

    answers: Mapping[str, Answer]
    fault: Fault | None = None
    # What further calls showed, if they behaved otherwise.
    note: Note | None = None
    blame: Blame | None = None
    # Whether its fault came again when the job was rerun.
    is_confirmed: bool = False

    @classmethod
    def of(cls, job: Job, answers: Mapping[str, Answer], fault: Fault | None = None) -> "Outcome":
        if fault and answers.keys() >= set(job.case.tensors):  # it failed after its last answer
            answers = {name: answers[name] for name in job.case.tensors[:-1]}
        return cls({name: answers.get(name, fault or _NO_ANSWER) for name in job.case.tensors}, fault)
