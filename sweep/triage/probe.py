"""Trying cases on the real device, one tensor at a time."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from sweep.judge.operands import make_job
from sweep.judge.reference import Expected
from sweep.judge.rerun import Rerun
from sweep.judge.verdict import fails, judge
from sweep.model.case import Case
from sweep.model.job import Answer, DeviceInfo, Job
from sweep.model.status import ALWAYS_FAILING, Status
from sweep.runner.blame import Outcome
from sweep.runner.limits import seconds_of_work
from sweep.runner.orders import LaneSetup
from sweep.runner.process import DeviceProcess
from sweep.triage.signature import Signature

_LARGEST_PACK = 32


@dataclass(frozen=True)
class Sighting:
    """One tensor of one call."""

    job: Job
    tensor: str
    answer: Answer
    status: Status
    message: str
    failed: bool

    @property
    def signature(self) -> Signature | None:
        return Signature.of(self.status, self.message) if self.failed else None

    @property
    def passed(self) -> bool:
        return not self.failed and self.status is not Status.UNSUPPORTED


class Prober:
    """Unlike a run it spends no reruns on settling blame, and it gives up on a hang early."""

    def __init__(self, process: DeviceProcess, info: DeviceInfo, setup: LaneSetup) -> None:
        self.process = process
        self.setup = setup
        self.pack_size = min(_LARGEST_PACK, process.spec.pack_size)
        # Seconds for a small case, where that is less than the run allowed.
        self.patience: float | None = None
        self.slowest = 0.0
        self._info = info

    def look(
        self, cases: Sequence[Case], tensor: str, make: Callable[[Case], Job] = make_job
    ) -> Iterator[Sighting]:
        """Lazily, in the worker that is there."""
        for start in range(0, len(cases), self.pack_size):
            jobs = [make(case) for case in cases[start : start + self.pack_size]]
            for job, outcome in zip(jobs, self._run(jobs), strict=True):
                sighting, doubt = self._judge(job, outcome, tensor)
                if (
                    doubt
                    and not sighting.failed
                    and make is make_job
                    and (rerun := Rerun.of(job.case, tensor))
                ):
                    second, _ = self._judge(other := rerun.job(), self._run([other])[0], tensor)
                    sighting = second if second.status in ALWAYS_FAILING else sighting
                yield sighting

    def look_at_all(self, case: Case) -> list[Sighting]:
        """Every tensor of one case."""
        job = make_job(case)
        (outcome,) = self._run([job])
        return [self._judge(job, outcome, tensor)[0] for tensor in case.tensors]

    def refresh(self, company: Sequence[Job] = ()) -> None:
        """A new worker that has run only these."""
        self.process.stop()
        for job in company:
            self._run([job])

    def limit_for(self, cases: Sequence[Case]) -> float:
        limit = self.setup.limits.for_pack(cases, warm=False)
        if self.patience is None:
            return limit
        return min(limit, round(self.patience * len(cases) + sum(map(seconds_of_work, cases)), 1))

    def _run(self, jobs: Sequence[Job]) -> list[Outcome]:
        began = time.monotonic()
        attempt = self.process.attempt([jobs], self.limit_for([job.case for job in jobs]))
        if not attempt.fault or not attempt.fault.waited:
            self.slowest = max(self.slowest, (time.monotonic() - began) / len(jobs))
        if attempt.fault and len(jobs) > 1:
            return self._run(jobs[: len(jobs) // 2]) + self._run(jobs[len(jobs) // 2 :])
        answers = attempt.partial or attempt.finished[0]
        return [Outcome.of(job, some, attempt.fault) for job, some in zip(jobs, answers, strict=True)]

    def _judge(self, job: Job, outcome: Outcome, tensor: str) -> tuple[Sighting, str]:
        answer = outcome.answers[tensor]
        verdict = judge(answer, Expected(job, tensor), self.setup.tolerance)
        failed = fails(verdict.status, job.case.dtype, self._info, self.setup.strict)
        return Sighting(job, tensor, answer, verdict.status, verdict.message, failed), verdict.doubt
