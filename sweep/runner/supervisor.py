"""Getting an outcome for every job out of a device that may raise, crash or hang."""

import re
import time
from collections.abc import Callable, Sequence
from itertools import groupby

from sweep.devices.base import Unavailable
from sweep.judge.operands import make_job
from sweep.model.case import Case
from sweep.model.errors import SweepError
from sweep.model.job import Computed, Job, NoResult
from sweep.model.row import Status
from sweep.model.text import counted
from sweep.runner.blame import Outcome, investigate, run_alone
from sweep.runner.process import DeviceProcess, Fault

# A device that has not answered yet is put to the test after this many strikes, and given up after twice as
# many more. Slow faults count for more, so that the end comes soon.
_PATIENCE = 20
_STRIKES = {Status.ERROR: 1, Status.CRASH: 2, Status.TIMEOUT: 6}
_SECONDS_A_STRIKE = 4
# Wrong values are rerun alone while that has taken less than these seconds plus this share of the run.
_RECHECK_SECONDS = 5
_RECHECK_SHARE = 0.1
_OUT_OF_MEMORY = re.compile(r"out of memory|OutOfMemory|ALLOC_FAILED|MemoryError")
# A pack hung if it took so many times as long as its cases take one by one.
_SURELY_A_HANG = 4


class Supervisor:
    def __init__(self, process: DeviceProcess, landmarks: Sequence[Case]) -> None:
        self.process = process
        self.has_answered = False
        # Why the device was given up, if it was.
        self.lost: str | None = None
        # Workers that SIGKILL ended since the count was last taken.
        self.kills = 0
        self._landmarks = landmarks
        self._strikes = 0.0
        self._born = time.monotonic()
        self._recheck_seconds = 0.0

    def run(self, jobs: Sequence[Job], excusable: Callable[[Job], bool] = lambda _: False) -> list[Outcome]:
        """An outcome for each job, or for the first ones if the device is lost on the way."""
        outcomes: list[Outcome] = []
        spec, packs = self.process.spec, []
        # In turn a pack ends at its first fault, which a known failure in the same pack would explain away.
        for single, group in groupby(jobs, excusable) if spec.packs_in_turn else [(False, iter(jobs))]:
            some, size = list(group), 1 if single else spec.pack_size
            packs += [some[start : start + size] for start in range(0, len(some), size)]
        try:
            self._run_packs(packs if self.lost is None else [], outcomes)
        except SweepError as error:
            self._lose(error)
        return outcomes

    def recheck(self, job: Job) -> Outcome | None:
        """The job again, alone in a fresh process, as far as time allows."""
        began = time.monotonic()
        if self._recheck_seconds > _RECHECK_SECONDS + _RECHECK_SHARE * (began - self._born):
            return None
        outcome = self.run_apart(job)
        self._recheck_seconds += time.monotonic() - began
        return outcome

    def run_apart(self, job: Job, limit: float | None = None) -> Outcome | None:
        """In a process that runs nothing before it and nothing after it. None if the device is lost."""
        try:
            return None if self.lost else run_alone(self.process, job, limit)
        except SweepError as error:
            self._lose(error)
            return None
        finally:
            self.process.stop()

    def _lose(self, error: SweepError) -> None:
        self.lost = str(error)
        self.process.close()

    def _run_packs(self, packs: Sequence[Sequence[Job]], outcomes: list[Outcome]) -> None:
        while packs:
            self._give_up_if_hopeless()
            if len(packs[0]) > 1 and self.process.spec.packs_in_turn and not self.process.is_warm:
                # A slow first call is forgiven, and that must not cover a whole pack.
                packs = [packs[0][:1], packs[0][1:], *packs[1:]]
            attempt = self.process.attempt(packs)
            for pack, answers in zip(packs, attempt.finished, strict=False):
                for job, some in zip(pack, answers, strict=True):
                    self._record(Outcome.of(job, some), outcomes)
            if attempt.fault is None:
                return
            self.kills += attempt.fault.killed
            failed, *packs = packs[len(attempt.finished) :]
            if len(failed) == 1:
                self._record(investigate(self.process, failed[0], attempt), outcomes)
            else:
                self._split(failed, attempt.fault, outcomes)

    def _split(self, pack: Sequence[Job], fault: Fault, outcomes: list[Outcome]) -> None:
        self.process.start()
        first, middle, began = len(outcomes), len(pack) // 2, time.monotonic()
        in_turn = self.process.spec.packs_in_turn
        # One by one, jobs that ran in turn keep their company, and a fault finds its case.
        self._run_packs([[job] for job in pack] if in_turn else [pack[:middle], pack[middle:]], outcomes)
        if fault.killed or any(outcome.fault or outcome.blames for outcome in outcomes[first:]):
            return
        # A pack may run out of time or memory through our own packing, and a graph may be too much for a
        # compiler. All else is the device's doing: on a GPU a stray access is an error, and may be rare.
        is_the_devices = {
            Status.CRASH: True,
            Status.ERROR: in_turn and not _OUT_OF_MEMORY.search(fault.message),
            Status.TIMEOUT: in_turn and fault.waited > _SURELY_A_HANG * (time.monotonic() - began),
        }
        if is_the_devices[fault.status]:
            parts = "all cases" if in_turn else "both halves"
            note = f"only sometimes or in company: {parts} pass of the pack from here to `{pack[-1].case}`"
            # In turn it may have been any call, so a rerun that heeds one tensor must see it too.
            outcomes[first] = Outcome.of(pack[0], {} if in_turn else outcomes[first].answers, fault, note)

    def _record(self, outcome: Outcome, outcomes: list[Outcome]) -> None:
        outcomes.append(outcome)
        fault = _fault_of(outcome)
        if fault:
            self._strikes += _STRIKES[fault.status] + fault.waited / _SECONDS_A_STRIKE
        # Verdicts on forward are worth a fault in every backward pass, but not a wait for each.
        if not (fault and fault.waited):
            self.has_answered |= any(isinstance(answer, Computed) for answer in outcome.answers.values())

    def _give_up_if_hopeless(self) -> None:
        """Neighbouring cases fail together, so first try some from all over the plan."""
        if self.has_answered or self._strikes < _PATIENCE:
            return
        faults: list[Fault] = []
        self._strikes = 0
        for case in _far_apart_first(self._landmarks):
            outcome = run_alone(self.process, make_job(case))
            self._record(outcome, [])
            if self.has_answered:
                return
            faults += filter(None, [_fault_of(outcome)])
            if self._strikes >= 2 * _PATIENCE and len(faults) > 1:
                break
        self._strikes = 0
        if faults:
            raise Unavailable(
                f"it failed on every case that it was given, {counted(len(faults), 'case')} from all over "
                f"the plan among them, so the rest were not run; fix this first: {faults[-1].message}"
            )


def _fault_of(outcome: Outcome) -> Fault | None:
    """A compiler's error may come as an answer, with the worker still alive."""
    output = outcome.answers["output"]
    if not outcome.fault and isinstance(output, NoResult) and output.status is Status.ERROR:
        return Fault(Status.ERROR, output.message)
    return outcome.fault


def _far_apart_first(cases: Sequence[Case]) -> list[Case]:
    """The last, the middle one, the quarters and so on: the bits of each distance from the end, reversed."""
    order = sorted(range(len(cases)), key=lambda distance: f"{distance:016b}"[::-1])
    return [cases[-1 - distance] for distance in order]
