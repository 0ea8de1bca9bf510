"""The steps of the hardware test, and how the time is shared among them."""

import os
import signal
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from sweep.cases.stable_random import StableRandom
from sweep.devices.spec import DeviceSpec, parse_devices
from sweep.judge.operands import make_job
from sweep.model.case import Case
from sweep.model.errors import BadInput
from sweep.model.twins import paired
from sweep.model.verdict import ALWAYS_FAILING
from sweep.runner.chunks import Chunker, batches
from sweep.runner.orders import TimeLimits
from sweep.runner.process import DeviceProcess
from sweep.runs.request import Request, make_request
from sweep.selftest.conformance import Check, conformance
from sweep.selftest.hardware.drill import drill
from sweep.selftest.hardware.stand_ins import Looped
from sweep.selftest.hardware.timed_run import TimedRun, run_for_a_time

# The calibration aims to end at the first of these. At the second, whatever is under way is stopped.
_SECONDS, _MOST_SECONDS = 420, 570
_LEAST_CALIBRATION_SECONDS = 60
_SWEEP_SECONDS, _LOOP_SECONDS = 20, 10
_CALIBRATION_CHUNK = 8
_LOOP_NEIGHBOURS = 6
_KEEPING_SECONDS = 10
# The options that choose how a device multiplies in float32.
_PRECISIONS = ("tf32", "precision")


class _OutOfTime(BaseException):
    """It passes through every handler on its way, as an interrupt does."""


@dataclass
class Measurements:
    spec: DeviceSpec
    began: float = field(default_factory=time.monotonic)
    checks: list[Check] = field(default_factory=list)
    # `dense` first, and then `calibration` in each precision.
    runs: list[TimedRun] = field(default_factory=list)
    # For one case of `dense`; None if the device takes none.
    loop_seconds: float | None = None
    # The step that is under way. It is empty once the test has ended.
    step: str = ""
    is_out_of_time: bool = False


def try_hardware(
    options: Mapping[str, Any], say: Callable[[str], None], keep: Callable[[Measurements], None]
) -> Measurements:
    """`keep` gets what there is so far: every few seconds, and once more however the test ends."""
    if len(parse_devices(options["devices"])) > 1:
        raise BadInput("--hardware takes one device; run it once for each")
    calibration = make_request("calibration", options)
    measured, kept_step, kept_at = Measurements(calibration.devices[0]), "", 0.0
    try:
        with _time_limit(_MOST_SECONDS), closing(_steps(measured, calibration, options)) as steps:
            for _ in steps:
                if measured.step != kept_step:
                    say(measured.step)
                if measured.step != kept_step or time.monotonic() > kept_at + _KEEPING_SECONDS:
                    keep(measured)
                    kept_step, kept_at = measured.step, time.monotonic()
        measured.step = ""
    except _OutOfTime:
        measured.is_out_of_time = True
    finally:
        keep(measured)
    return measured


@contextmanager
def _time_limit(seconds: int) -> Iterator[None]:
    def stop(*_: object) -> None:
        raise _OutOfTime

    signal.signal(signal.SIGALRM, stop)
    signal.alarm(seconds)
    try:
        yield
    finally:
        signal.alarm(0)


def _steps(
    measured: Measurements, calibration: Request, options: Mapping[str, Any]
) -> Generator[None, None, None]:
    """It yields whenever `measured` has changed."""

    def record(growing: Iterator[TimedRun]) -> Iterator[None]:
        earlier = measured.runs
        for run in growing:
            measured.runs = [*earlier, run]
            yield

    measured.step = "1/4 conformance"
    yield
    for check in conformance(measured.spec):
        measured.checks.append(check)
        yield
    measured.step = "2/4 a crash and a hang"
    yield
    measured.checks += drill(measured.spec)
    measured.step = "3/4 speed"
    yield
    yield from record(_run_dense(make_request("dense", options)))
    measured.loop_seconds = _time_the_loop(measured.runs[0])
    measured.step = "4/4 calibration"
    yield
    work = _calibrations(calibration)
    for number, (variant, some) in enumerate(work):
        share = len(some) / max(sum(len(later) for _, later in work[number:]), 1)
        seconds = share * max(measured.began + _SECONDS - time.monotonic(), _LEAST_CALIBRATION_SECONDS)
        chunks = list(batches(some, _CALIBRATION_CHUNK, lambda case: case))
        yield from record(run_for_a_time(calibration, variant, chunks, seconds))


def _run_dense(request: Request) -> Iterator[TimedRun]:
    (spec,), total = request.devices, request.plan.census.cases
    chunks = [one.cases for one in Chunker(total, [spec]).chunks(request.plan, range(total))]
    if spec.packs_in_turn:  # cuDNN may take a second to plan a shape, and a long chunk would take minutes
        chunks = [part for one in chunks for part in batches(one, spec.pack_size, lambda case: case)]
    return run_for_a_time(request, spec, StableRandom("dense").shuffled(chunks), _SWEEP_SECONDS)


def _time_the_loop(dense: TimedRun) -> float | None:
    """It takes stretches of cases that met no bug. As in a run, a twin finds its shape planned."""
    unfit = {row.case for row in dense.rows if row.status in ALWAYS_FAILING}
    cases = [case for case in dict.fromkeys(row.case for row in dense.checked) if case not in unfit]
    pairs = batches(paired(cases, lambda case: case), _LOOP_NEIGHBOURS, lambda pair: pair[0])
    seconds, count = 0.0, 0
    with closing(DeviceProcess(Looped(**vars(dense.spec)), TimeLimits(), os.environ, echo=False)) as process:
        process.start()
        deadline = time.monotonic() + _LOOP_SECONDS
        for stretch in StableRandom("loop").shuffled(list(pairs)):
            jobs, is_warm = [make_job(case) for pair in stretch for case in pair], process.is_warm
            before = time.monotonic()
            if not process.run_packs([jobs])[0][0].fault and is_warm:
                seconds, count = seconds + time.monotonic() - before, count + len(jobs)
            if time.monotonic() > deadline + (0 if count else 3 * _LOOP_SECONDS):
                break
    return seconds / count if count else None


def _calibrations(request: Request) -> list[tuple[DeviceSpec, list[Case]]]:
    """The device as it was named takes every dtype, and each other precision only float32."""
    (spec,) = request.devices
    cases = StableRandom("calibration").shuffled(list(request.plan))
    float32 = [case for case in cases if case.dtype == "float32"]
    return [(spec, cases), *((variant, float32) for variant in _other_precisions(spec))]


def _other_precisions(spec: DeviceSpec) -> Iterator[DeviceSpec]:
    for option in (one for one in spec.device_class.options if one.name in _PRECISIONS):
        others = [item for item in spec.argument.split(",") if not item.startswith(f"{option.name}=")]
        for item in (f"{option.name}={choice}" for choice in option.choices):
            if (variant := spec.with_option(item)).options != spec.options:
                yield replace(variant, argument=",".join([*others, item]))
