"""Trying cases on the real device, in a hurry."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from math import inf

from sweep.judge.operands import OperandSource, make_job
from sweep.model.case import Case
from sweep.model.job import DeviceInfo, Job
from sweep.runner.check import Checked, Checker, question_on
from sweep.runner.check_further import called_further
from sweep.runner.orders import LaneSetup, seconds_of_work
from sweep.runner.outcome import Outcome
from sweep.runner.packs import Pack, PackRunner
from sweep.runner.process import DeviceProcess

# How long work that has begun may go on past its time.
GRACE_SECONDS = 1
_LARGEST_PACK = 32
# A call that takes this many times longer than those that came back has hung.
_PATIENCE_FACTOR = 10
_SECONDS_WITHOUT_A_MEASURE = 5.0


class OutOfTime(Exception):
    pass


class Prober(PackRunner):
    """It checks as a run does, but spends no reruns on settling blame, and gives up on a hang early."""

    def __init__(self, process: DeviceProcess, info: DeviceInfo, setup: LaneSetup) -> None:
        super().__init__(process)
        self.setup = setup
        self.pack_size = min(_LARGEST_PACK, process.spec.pack_size)
        # Seconds for a small case, where that is less than the run allowed.
        self.patience: float | None = None
        self.slowest = 0.0
        self._deadline = inf
        # A trial asks for its repeats one by one, since its script must make as many calls.
        self._checker = Checker(process.spec.label, info, replace(setup, repeat=1), self._run)

    def look(
        self, cases: Sequence[Case], tensor: str, make: OperandSource = make_job, call: str = ""
    ) -> Iterator[Checked]:
        """Checks one tensor of each case as it is asked for, in the worker that is there."""
        if call:
            yield from (self._look_further(make(case), tensor, call) for case in cases)
            return
        for start in range(0, len(cases), self.pack_size):
            questions = [question_on(make(case), [tensor]) for case in cases[start : start + self.pack_size]]
            yield from self._checker.check(questions)

    def _look_further(self, job: Job, tensor: str, call: str) -> Checked:
        checked, place = self._checker.check([question_on(job)]), job.case.tensors.index(tensor)
        return called_further(checked, [call], self._checker)[0][place]

    def look_at_all(self, case: Case) -> list[Checked]:
        """Every tensor of one case."""
        return self._checker.check([question_on(make_job(case))])

    @contextmanager
    def until(self, deadline: float) -> Iterator[None]:
        """A call that would start later ends the block."""
        self._deadline = deadline
        try:
            with suppress(OutOfTime):
                yield
        finally:
            self._deadline = inf

    def refresh(self, earlier: Sequence[Job] = ()) -> None:
        """A new worker that has run only these."""
        self.process.stop()
        for job in earlier:
            self._run([job])

    def lose_patience(self, least: float) -> None:
        """Goes by the calls so far, unless it has been done before."""
        measured = _PATIENCE_FACTOR * self.slowest or _SECONDS_WITHOUT_A_MEASURE
        self.patience = self.patience or max(least, measured)

    def limit_for(self, cases: Sequence[Case]) -> float:
        limit = self.setup.limits.for_pack(cases, warm=False)
        if self.patience is None:
            return limit
        return min(limit, round(self.patience * len(cases) + sum(map(seconds_of_work, cases)), 1))

    def _run(self, jobs: Sequence[Job]) -> list[Outcome]:
        outcomes: list[Outcome] = []
        self.run_packs([jobs], outcomes)
        return outcomes

    def _attempt(self, packs: Sequence[Pack]) -> list[list[Outcome]]:
        if (began := time.monotonic()) > self._deadline:
            raise OutOfTime
        done = self.process.run_packs(packs[:1], self.limit_for([job.case for job in packs[0]]))
        if not (fault := done[0][0].fault) or not fault.waited:
            self.slowest = max(self.slowest, (time.monotonic() - began) / len(packs[0]))
        return done
