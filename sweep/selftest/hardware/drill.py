"""A crash and a hang on purpose, to see that each costs only its own case."""

import os
from contextlib import closing
from dataclasses import replace

from sweep.devices.spec import DeviceSpec
from sweep.judge.operands import make_job
from sweep.model.case import Case
from sweep.model.job import DeviceInfo
from sweep.model.text import one_line, shorten
from sweep.model.verdict import Status, Verdict
from sweep.runner.check import Checker, question_on
from sweep.runner.orders import LaneSetup, TimeLimits
from sweep.runner.process import DeviceProcess
from sweep.runner.supervisor import Supervisor
from sweep.selftest.conformance import Check, is_sound, plain_cases
from sweep.selftest.hardware.stand_ins import CRASH, HANG, Drilled
from sweep.triage.probe import Prober

# On a GPU a crash shows as an error, and a display's watchdog may turn a hang into one.
_ACCIDENTS = {
    CRASH: ("a crash", (Status.CRASH, Status.ERROR)),
    HANG: ("a hang", (Status.TIMEOUT, Status.ERROR)),
}
_LEAST_PATIENCE_SECONDS = 2


def drill(spec: DeviceSpec) -> list[Check]:
    if not (found := _a_sound_case(spec)):
        return [Check("a crash and a hang", limit="not tried, as the device gets no plain layer right")]
    case, info, seconds = found
    setup = LaneSetup([spec], {}, limits=TimeLimits(round(_LEAST_PATIENCE_SECONDS + 2 * seconds)))
    with closing(DeviceProcess(Drilled(**vars(spec)), setup.limits, os.environ, echo=False)) as process:
        supervisor = Supervisor(process, setup)
        questions = [question_on(make_job(replace(case, seed=seed)), ["output"]) for seed in range(HANG + 2)]
        rows = [one.verdict for one in Checker(spec.label, info, setup, supervisor.run).check(questions)]
    if supervisor.lost:
        return [Check("a crash and a hang", one_line(f"the device was lost: {supervisor.lost}"))]
    return [_verdict(rows[seed - 1 : seed + 2], *accident) for seed, accident in _ACCIDENTS.items()]


def _a_sound_case(spec: DeviceSpec) -> tuple[Case, DeviceInfo, float] | None:
    """It also gives the seconds of the slowest call, since the first one in a worker may compile."""
    setup = LaneSetup([spec], {})
    with closing(DeviceProcess(spec, setup.limits, os.environ, echo=False)) as process:
        prober = Prober(process, info := process.start(), setup)
        for case in (replace(one, grads="none") for one in plain_cases()):
            (row,) = (one.verdict for one in prober.look_at_all(case))
            if row.status is not Status.UNSUPPORTED:
                return (case, info, prober.slowest) if is_sound(row) else None
    return None


def _verdict(rows: list[Verdict], name: str, statuses: tuple[Status, ...]) -> Check:
    before, struck, after = rows
    for row, is_right in (
        (struck, struck.status in statuses),
        (before, is_sound(before)),
        (after, is_sound(after)),
    ):
        if not is_right:
            whose = "the case itself" if row is struck else "a case beside it"
            return Check(
                f"{name} costs only its own case", one_line(f"{whose} is {row.status}: {row.message}")
            )
    said = shorten(struck.message.partition("\n")[0].partition(";")[0], 100)
    return Check(f"{name} costs only its own case ({struck.status}: {said})")
