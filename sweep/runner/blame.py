"""Finding whose fault a failure is.

A kernel that corrupts memory can kill a later, innocent case, and the system can kill any. So a failing case
is run again, alone in a fresh process. If it then passes, the fault goes to the earlier case that brings it
on, or else stays where it showed, with a note. Only a kill from outside, a slow first call and a crash of
the profiler are forgiven.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

from sweep.devices.base import MISALIGNED, PROFILER
from sweep.judge.operands import OperandSource
from sweep.model.case import Case
from sweep.model.job import Job
from sweep.model.notes import Fact
from sweep.model.verdict import Blame, Status
from sweep.runner.outcome import Fault, Outcome
from sweep.runner.process import DeviceProcess

_RERUNS_ALONE = 3
_REPEATS_IN_ONE_PROCESS, _OTHERS_TRIED = 16, 5

Cases = Sequence[Case]


def run_alone(process: DeviceProcess, job: Job, limit: float | None = None) -> Outcome:
    process.start()
    return process.run(job, limit)


def investigate(process: DeviceProcess, job: Job, first: Outcome, source: OperandSource) -> Outcome:
    """Find out why a job failed that had a pack to itself. `first` is the outcome with that fault."""
    fault = first.fault
    assert fault is not None
    if (not fault.earlier and fault.status is Status.ERROR) or fault.ending == MISALIGNED:
        return first
    # A GPU's worker is slow to start, so an error that did it no harm is tried again in the same one.
    if fault.survived and (repeated := process.run(job).fault) and repeated.cause == fault.cause:
        return replace(first, is_confirmed=True)
    again = run_alone(process, job)
    if again.fault and again.fault.killed:
        again = run_alone(process, job)
    if again.fault or fault.killed:
        return replace(again, is_confirmed=bool(again.fault))
    for _ in range(_RERUNS_ALONE - 1):
        if (rerun := run_alone(process, job)).fault and not rerun.fault.killed:
            return replace(first, note=Fact.SOMETIMES_ALONE())
    if not fault.earlier and fault.status is Status.TIMEOUT:
        return replace(again, note=Fact.SLOW_FIRST_CALL(text=fault.message))

    suspects, first_suffices = find_culprit(fault.earlier, partial(_fails_after, process, job, source))
    if not suspects:
        return replace(first, note=Fact.SOMETIMES(count=_RERUNS_ALONE))
    culprit = suspects[0]
    if not first_suffices:
        return replace(first, note=Fact.AFTER_SEVERAL(count=len(suspects), case=culprit.line))
    if _is_harmful_by_itself(process, job, source, fault.earlier, culprit):
        return replace(first, note=Fact.HARMS_ITSELF())
    accusation = Fact.BREAKS_CASE(case=job.case.line, text=fault.message)
    blame = Blame(culprit.id, process.spec.label, fault.status, accusation, fault.cause)
    return replace(again, note=Fact.FAILED_AFTER(case=culprit.line), blame=blame)


def acquitted_of_profiler(process: DeviceProcess, pack: Sequence[Job], fault: Fault | None) -> list[Outcome]:
    """The pack's outcomes without the profiler, if that caused its crash. The process then goes on without.

    A crash within a call has to come with the profiler, and not without it, several times over. Or a kernel
    that crashes only sometimes would be acquitted.
    """
    if not (fault and fault.is_own_crash and (unprofiled := process.spec.unprofiled)):
        return []
    for _ in range(_RERUNS_ALONE):
        with process.acting_as(unprofiled):
            ((first, *others),) = process.run_packs([pack])
        if first.fault:
            return []
        if fault.ending == PROFILER:
            break
        again = process.run_packs([pack])[0][0].fault
        if not (again and again.is_own_crash):
            process.stop()
            return []
    process.spec = unprofiled
    return [replace(first, note=Fact.PROFILER_CRASHED()), *others]


def find_culprit(earlier: Cases, fails_after: Callable[[Cases], bool]) -> tuple[Cases, bool]:
    """The fewest of the last cases that bring a failure on, and whether the first of those does so alone."""
    if not earlier or not fails_after(earlier):
        return [], False
    length = 1 + bisect_left(range(1, len(earlier)), True, key=lambda n: fails_after(earlier[-n:]))
    return earlier[-length:], fails_after([earlier[-length]])


def _is_harmful_by_itself(
    process: DeviceProcess, job: Job, source: OperandSource, earlier: Cases, culprit: Case
) -> bool:
    """A case that corrupts memory may survive in a fresh process, and fail only once the heap has been used.

    It then also breaks its process when it comes first, or fails after most other cases too.
    """
    process.start()
    jobs = chain([job] * _REPEATS_IN_ONE_PROCESS, map(source, earlier[-_REPEATS_IN_ONE_PROCESS:]))
    fault = next(filter(None, (process.run(one).fault for one in jobs)), None)
    process.stop()
    if (fault and not fault.killed) or not _fails_after(process, job, source, [culprit]):
        return True
    others = [case for case in earlier if case.shapes not in (culprit.shapes, job.case.shapes)]
    tried = others[:: max(len(others) // _OTHERS_TRIED, 1)]
    return 2 * sum(_fails_after(process, job, source, [other]) for other in tried) > len(tried)


def _fails_after(process: DeviceProcess, job: Job, source: OperandSource, earlier: Cases) -> bool:
    process.start()
    if any(process.run(source(case)).fault for case in earlier):
        return False
    fault = process.run(job).fault
    process.stop()
    return fault is not None and not fault.killed
