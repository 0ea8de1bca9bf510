import dataclasses
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings

from sweep.judge import maps
from sweep.judge.operands import make_job
from sweep.judge.reference import Expected
from sweep.model.tensors import OPERAND_OF
from tests.support import valid_cases


def by_plain_loops(case, operands):
    """Each product of an input element and a weight, with where it lands, straight from the definition."""
    x, w, gy = (operands[role].astype(np.float64) for role in ("input", "weight", "grad_output"))
    y, gx, gw = np.zeros_like(gy), np.zeros_like(x), np.zeros_like(w)
    windows, under = (case.size, case.output_size) if case.transposed else (case.output_size, case.size)
    for first, second, *tap in np.ndindex(w.shape):
        other = first // (len(w) // case.groups) * w.shape[1] + second
        for window in np.ndindex(windows):
            axes = zip(window, tap, case.stride, case.dilation, case.leading_pads, strict=True)
            place = [n * stride + k * dilation - pad for n, k, stride, dilation, pad in axes]
            if all(0 <= n < length for n, length in zip(place, under, strict=True)):
                at_window, at_place = (slice(None), first, *window), (slice(None), other, *place)
                source, target = (at_window, at_place) if case.transposed else (at_place, at_window)
                at_tap = (first, second, *tap)
                y[target] += x[source] * w[at_tap]
                gx[source] += gy[target] * w[at_tap]
                gw[at_tap] += x[source] @ gy[target]
    for channel, bias in enumerate(operands.get("bias", [])):
        y[:, channel] += bias
    gb = np.array([gy[:, channel].sum() for channel in range(case.out_channels)])
    return {"output": y, "grad_input": gx, "grad_weight": gw, "grad_bias": gb}


@pytest.mark.parametrize("block", [maps.BLOCK_ELEMENTS, 150, 1])
@settings(max_examples=120)
@given(valid_cases)
def test_the_reference_equals_plain_loops_at_any_block_size(block, case):
    job = make_job(case)
    looped = by_plain_loops(case, job.operands)
    with mock.patch.object(maps, "BLOCK_ELEMENTS", block):
        for tensor in case.tensors:
            np.testing.assert_array_equal(Expected(job, tensor).values, looped[tensor], strict=True)


@given(valid_cases)
def test_the_gradients_are_the_adjoints_of_forward(case):
    job = make_job(case)
    inner = {
        name: np.vdot(Expected(job, name).values, job.operands[OPERAND_OF[name]]) for name in case.tensors
    }
    assert inner["output"] - inner.get("grad_bias", 0) == inner["grad_input"] == inner["grad_weight"]


@given(valid_cases)
def test_no_element_has_more_terms_than_counted(case):
    job = make_job(dataclasses.replace(case, fill="ones"))
    for tensor in case.tensors:
        expected = Expected(job, tensor)
        assert expected.largest_sum <= expected.terms


@given(valid_cases)
def test_sums_are_the_op_on_absolute_values(case):
    job = make_job(case)
    looped = by_plain_loops(case, {role: np.abs(values) for role, values in job.operands.items()})
    for tensor in case.tensors:
        np.testing.assert_array_equal(Expected(job, tensor).sums, looped[tensor])
