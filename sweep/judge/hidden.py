"""Other operands for a case, on which the outputs show that its activations and its saturation hide."""

from collections.abc import Iterator
from dataclasses import replace
from math import frexp

import numpy as np

from sweep.judge.stages import step_inputs
from sweep.model.case import Case
from sweep.model.dtypes import DTYPES
from sweep.model.job import Array, Job

# A smaller change to its input is lost in the rounding of a curve.
_LEAST_UNITS = 64


def can_hide(case: Case) -> bool:
    return case.is_quantized or case.pre == "relu" or any(step.shows[0] > -np.inf for step in case.post_steps)


def other_views(job: Job) -> tuple[list[Job], float]:
    """The jobs that show more, and the share of the output that even they leave hidden."""
    views = [_with_negated_input(job)] if job.case.pre == "relu" else []
    hidden = _hidden(job)
    for gain in _gains(job):
        if hidden.any() and (hidden & ~(also := _hidden(view := _with_gain(job, gain)))).any():
            views.append(view)
            hidden &= also
    return views, float(hidden.mean()) if hidden.size else 0


def _hidden(job: Job) -> Array:
    hidden = np.zeros(job.case.shapes["grad_output"], bool)
    for step, values in step_inputs(job.case, job.operands):
        hidden |= (values < step.shows[0]) | (values > step.shows[1])
    return hidden


def _gains(job: Job) -> Iterator[float]:
    """The opposite sign shows what lay below a step's range, and a small gain what lay above it."""
    case, gain = job.case, 1.0
    if capped := next((step for step in case.post_steps if step.is_capped), None):
        reached = next(values for step, values in step_inputs(case, job.operands) if step is capped)
        gain = 2.0 ** min(frexp(capped.shows[1])[1] - 1 - frexp(np.abs(reached).max(initial=0))[1], 0)
        if capped.is_curved:
            gain = max(gain, _LEAST_UNITS * DTYPES[case.dtype].unit)
        yield gain
    yield -gain


def _with_gain(job: Job, gain: float) -> Job:
    """The weight and all that is added are multiplied, and so is every value before an activation."""
    case, given = job.case, job.operands
    if not case.is_quantized:
        changed = {
            role: gain * given[role].astype(np.float64) for role in ("weight", *case.addends("output"))
        }
        gains = {**job.gains, "weight": job.gains.get("weight", 1) * abs(gain)}
        return replace(_with(job, changed), gains=gains)
    # Stored values can only change their sign, so the scales do the rest.
    sign = np.sign(gain)
    factors = {
        "weight": sign,
        "bias": sign,
        "weight_scale": abs(gain),
        "output_scale": abs(gain),
        "addend_scale": abs(gain),
        "mean": gain,
        "beta": gain,
    }
    changed = {role: factor * given[role] for role, factor in factors.items() if role in given}
    if "addend" in given:
        zero_point = given.get("addend_zero_point", case.zero_point)
        changed["addend"] = zero_point + sign * (given["addend"] - zero_point)
    return _with(job, changed)


def _with_negated_input(job: Job) -> Job:
    """A value that would leave the dtype's range becomes zero, since a clipped one need not sum exactly."""
    negated = 2 * job.case.zero_point - job.operands["input"]
    return _with(
        job,
        {"input": np.where(DTYPES[job.case.dtype].round(negated) == negated, negated, job.case.zero_point)},
    )


def _with(job: Job, changed: dict[str, Array]) -> Job:
    rounded = {role: DTYPES[job.case.operand(role).dtype].round(one) for role, one in changed.items()}
    return replace(job, operands=job.operands | rounded, rerun_of=job.planned)
