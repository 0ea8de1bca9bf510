"""The steps of the hardware test, and how the time is shared among them."""

import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

from sweep.cases.stable_random import StableRandom
from sweep.devices.spec import DeviceSpec, parse_devices
from sweep.judge.operands import make_job
from sweep.model.errors import BadInput
from sweep.model.verdict import ALWAYS_FAILING
from sweep.runner.chunks import Chunker, batches
from sweep.runner.orders import TimeLimits
from sweep.runner.process import DeviceProcess
from sweep.runs.request import Request, make_request
from sweep.selftest.conformance import Check, conformance
from sweep.selftest.hardware.drill import drill
from sweep.selftest.hardware.stand_ins import Looped
from sweep.selftest.hardware.timed_run import TimedRun, run_for_a_time

# No calibration begins after this. The rest of the ten minutes is for the chunks that are under way.
_SECONDS = 420
_LEAST_CALIBRATION_SECONDS = 60
_SWEEP_SECONDS, _LOOP_SECONDS = 20, 10
_CALIBRATION_CHUNK = 8
_LOOP_NEIGHBOURS = 12
# The options that choose how a device multiplies in float32.
_PRECISIONS = ("tf32", "precision")


@dataclass(frozen=True)
class Measurements:
    checks: list[Check]
    # `dense` first, and then `calibration` in each precision.
    runs: list[TimedRun]
    # For one case of `dense`; None if the device takes none.
    loop_seconds: float | None
    seconds: float


def try_hardware(options: Mapping[str, Any], say: Callable[[str], None]) -> Measurements:
    began = time.monotonic()
    if len(parse_devices(options["devices"])) > 1:
        raise BadInput("--hardware takes one device; run it once for each")
    calibration = make_request("calibration", options)
    (spec,) = calibration.devices
    say("1/4 conformance")
    checks = list(conformance(spec))
    say("2/4 a crash and a hang")
    checks += drill(spec)
    say("3/4 speed")
    dense = _run_dense(make_request("dense", options))
    loop_seconds = _time_the_loop(dense)
    say(f"4/4 calibration, until minute {_SECONDS // 60} at the most")
    runs = [dense, *_calibrate(calibration, began + _SECONDS)]
    return Measurements(checks, runs, loop_seconds, time.monotonic() - began)


def _run_dense(request: Request) -> TimedRun:
    total = request.plan.census.cases
    chunks = [one.cases for one in Chunker(total, request.devices).chunks(request.plan, range(total))]
    return run_for_a_time(request, request.devices[0], StableRandom("dense").shuffled(chunks), _SWEEP_SECONDS)


def _time_the_loop(dense: TimedRun) -> float | None:
    """It takes stretches of cases that met no bug, as neighbours may share what a library has cached."""
    unfit = {row.case for row in dense.rows if row.status in ALWAYS_FAILING}
    cases = [case for case in dict.fromkeys(row.case for row in dense.checked) if case not in unfit]
    stretches = StableRandom("loop").shuffled(list(batches(cases, _LOOP_NEIGHBOURS, lambda case: case)))
    seconds, count = 0.0, 0
    with closing(DeviceProcess(Looped(**vars(dense.spec)), TimeLimits(), os.environ, echo=False)) as process:
        process.start()
        deadline = time.monotonic() + _LOOP_SECONDS
        for stretch in stretches:
            jobs, is_warm, before = list(map(make_job, stretch)), process.is_warm, time.monotonic()
            if not process.run_packs([jobs])[0][0].fault and is_warm:
                seconds, count = seconds + time.monotonic() - before, count + len(jobs)
            if time.monotonic() > deadline + (0 if count else 6 * _LOOP_SECONDS):
                break
    return seconds / count if count else None


def _calibrate(request: Request, deadline: float) -> Iterator[TimedRun]:
    """The device as it was named takes every dtype, and each other precision only float32."""
    (spec,) = request.devices
    cases = StableRandom("calibration").shuffled(list(request.plan))
    float32 = [case for case in cases if case.dtype == "float32"]
    work = [(spec, cases), *((variant, float32) for variant in _other_precisions(spec))]
    for number, (variant, some) in enumerate(work):
        seconds = max(deadline - time.monotonic(), _LEAST_CALIBRATION_SECONDS)
        share = len(some) / max(sum(len(later) for _, later in work[number:]), 1)
        chunks = list(batches(some, _CALIBRATION_CHUNK, lambda case: case))
        yield run_for_a_time(request, variant, chunks, seconds * share)


def _other_precisions(spec: DeviceSpec) -> Iterator[DeviceSpec]:
    for option in (one for one in spec.device_class.options if one.name in _PRECISIONS):
        others = [item for item in spec.argument.split(",") if not item.startswith(f"{option.name}=")]
        for item in (f"{option.name}={choice}" for choice in option.choices):
            if (variant := spec.with_option(item)).options != spec.options:
                yield replace(variant, argument=",".join([*others, item]))
