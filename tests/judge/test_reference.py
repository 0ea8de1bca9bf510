import dataclasses
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings

from sweep.judge import maps
from sweep.judge.operands import make_job
from sweep.judge.plain_loops import by_plain_loops
from sweep.judge.reference import Expected
from sweep.model.roles import OPERAND_OF, TENSORS
from tests.support import valid_cases


def looped_results(case, operands):
    x, w, gy = (operands[role].astype(np.float64) for role in ("input", "weight", "grad_output"))
    geometry = case.transposed, case.stride, case.leading_pads, case.dilation, case.groups
    results = {name: by_plain_loops(name, x, w, gy, *geometry) for name in TENSORS[:3]}
    for channel, bias in enumerate(operands.get("bias", [])):
        results["output"][:, channel] += bias
    return results | {"grad_bias": np.array([gy[:, channel].sum() for channel in range(case.out_channels)])}


@pytest.mark.parametrize("block", [maps.BLOCK_ELEMENTS, 150, 1])
@settings(max_examples=120)
@given(valid_cases)
def test_the_reference_equals_plain_loops_at_any_block_size(block, case):
    job = make_job(case)
    looped = looped_results(case, job.operands)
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
    looped = looped_results(case, {role: np.abs(values) for role, values in job.operands.items()})
    for tensor in case.tensors:
        np.testing.assert_array_equal(Expected(job, tensor).sums, looped[tensor])
