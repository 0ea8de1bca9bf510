"""Getting an outcome for every job out of a device that may raise, crash or hang."""

import re
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, groupby
from operator import attrgetter

from sweep.devices.base import MISALIGNED, Unavailable
from sweep.model.case import Case
from sweep.model.errors import SweepError
from sweep.model.job import Computed, Job, NoResult
from sweep.model.notes import Fact
from sweep.model.text import counted
from sweep.model.twins import paired
from sweep.model.verdict import Status
from sweep.runner.blame import investigate, run_alone
from sweep.runner.orders import SLOW_START_SECONDS, LaneSetup
from sweep.runner.outcome import Fault, Outcome
from sweep.runner.packs import Pack, PackRunner
from sweep.runner.process import DeviceProcess

# A device that only fails collects strikes. At this many it is tried on cases from all over the plan,
# and given up if those bring twice as many more. A slow fault counts for more, to end the wait sooner.
_PATIENCE = 20
_STRIKES = {Status.ERROR: 1, Status.CRASH: 2, Status.TIMEOUT: 6}
_SECONDS_A_STRIKE = 4
# Rerunning wrong values in a fresh process may take these seconds plus this share of the run's time.
# The later reruns of a case are for a failure that came twice by chance, and stop sooner.
_RECHECK_SECONDS = (5, 1, 1, 1)
_RECHECK_SHARE = 0.1
# Where a fresh process is slow to start, a fault is taken as it comes once its cause has come again so often.
_ENOUGH_CONFIRMED = 3
_OUT_OF_MEMORY = re.compile(r"out of memory|OutOfMemory|ALLOC_FAILED|MemoryError")
# A pack has hung, and was not just slow, if it took this many times as long as its cases take one by one.
_SURELY_A_HANG = 4


class Supervisor(PackRunner):
    """It also settles whose fault a failure is, and gives up on a device that fails at everything."""

    def __init__(self, process: DeviceProcess, setup: LaneSetup) -> None:
        super().__init__(process)
        self.has_answered = False
        # Why the device was given up, if it was.
        self.lost: str | None = None
        # How many workers SIGKILL has ended since the count was last taken.
        self.kills = 0
        self._setup = setup
        self._strikes = 0.0
        self._born = time.monotonic()
        self._recheck_seconds = 0.0
        # How often a fault of each cause has come again in a fresh process that was slow to start.
        self._confirmed: Counter[str] = Counter()

    def run(self, jobs: Sequence[Job], excusable: Callable[[Job], bool] = lambda _: False) -> list[Outcome]:
        """An outcome for each job, or for the first ones if the device is lost on the way."""
        outcomes: list[Outcome] = []
        spec, packs = self.process.spec, []
        # CUDA stops a pack at its first fault. Run known failures alone, so that they cannot hide a new one.
        for single, group in groupby(jobs, excusable) if spec.packs_in_turn else [(False, iter(jobs))]:
            units = list(paired(group, attrgetter("case"))) if spec.takes_twins else [[job] for job in group]
            size = 1 if single else spec.pack_size
            packs += [list(chain(*units[start : start + size])) for start in range(0, len(units), size)]
        try:
            self.run_packs(packs if self.lost is None else [], outcomes)
        except SweepError as error:
            self._lose(error)
        return outcomes

    def rechecks(self, job: Job) -> Iterator[Outcome]:
        """The job again, each time alone in a fresh process, as far as time allows."""
        for seconds in _RECHECK_SECONDS:
            began = time.monotonic()
            if self._recheck_seconds > seconds + _RECHECK_SHARE * (began - self._born):
                return
            outcome = self.run_apart(job)
            self._recheck_seconds += time.monotonic() - began + self.process.seconds_to_start
            if not outcome:
                return
            yield outcome

    def run_apart(self, job: Job, limit: float | None = None) -> Outcome | None:
        """The job gets a process that runs nothing else. Returns None if the device is lost."""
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

    def _attempt(self, packs: Sequence[Pack]) -> list[list[Outcome]]:
        self._give_up_if_hopeless()
        done = super()._attempt(packs)
        if (fault := done[-1][0].fault) and fault.killed:
            self.kills += 1
        return done

    def _settle(self, job: Job, outcome: Outcome) -> Outcome:
        assert outcome.fault is not None
        if self._confirmed[outcome.fault.cause] >= _ENOUGH_CONFIRMED:
            return outcome
        began, settled = time.monotonic(), investigate(self.process, job, outcome, self._setup.source)
        is_slow = self.process.spec.runs_own_code and time.monotonic() - began > SLOW_START_SECONDS
        if is_slow and settled.fault and not (settled.note or settled.fault.killed):
            self._confirmed[settled.fault.cause] += 1
        return settled

    def _split(self, pack: Pack, fault: Fault, outcomes: list[Outcome]) -> None:
        """Where no part of the pack fails again, its first case gets the fault, which must not be lost."""
        self.process.start_if_stopped()
        first, began, in_turn = len(outcomes), time.monotonic(), self.process.spec.packs_in_turn
        super()._split(pack, fault, outcomes)
        if fault.killed or any(outcome.fault or outcome.blame for outcome in outcomes[first:]):
            return
        # Our own packing is to blame when a pack runs out of time or memory, or is too much for a compiler.
        # Any other fault is the device's. On a GPU, for one, a rare stray access shows as an error.
        is_the_devices = {
            Status.CRASH: True,
            Status.ERROR: in_turn and not _OUT_OF_MEMORY.search(fault.message),
            Status.TIMEOUT: in_turn and fault.waited > _SURELY_A_HANG * (time.monotonic() - began),
        }
        if is_the_devices[fault.status]:
            note = (Fact.CASES_PASS if in_turn else Fact.HALVES_PASS)(case=pack[-1].case.line)
            # Any call of a pack that ran in turn may have failed, so all the case's tensors get the fault.
            kept = {} if in_turn else outcomes[first].answers
            outcomes[first] = replace(Outcome.of(pack[0], kept, fault), note=note)

    def _recorded(self, outcome: Outcome) -> Outcome:
        fault = _fault_of(outcome)
        if fault:
            self._strikes += _STRIKES[fault.status] + fault.waited / _SECONDS_A_STRIKE
        # Keep a device whose backward always raises, as its outputs still count. Drop one that always hangs.
        if not (fault and fault.waited):
            self.has_answered |= any(isinstance(answer, Computed) for answer in outcome.answers.values())
        return outcome

    def _give_up_if_hopeless(self) -> None:
        """Neighbouring cases tend to fail together, so it first tries some from all over the plan."""
        if self.has_answered or self._strikes < _PATIENCE:
            return
        faults: list[Fault] = []
        self._strikes = 0
        for case in _far_apart_first(self._setup.spot_checks):
            outcome = self._recorded(run_alone(self.process, self._setup.source(case)))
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
    return None if outcome.fault and outcome.fault.ending == MISALIGNED else outcome.fault


def _far_apart_first(cases: Sequence[Case]) -> list[Case]:
    """The last case, the middle one, those at the quarters and so on."""
    order = sorted(range(len(cases)), key=lambda distance: f"{distance:016b}"[::-1])
    return [cases[-1 - distance] for distance in order]
