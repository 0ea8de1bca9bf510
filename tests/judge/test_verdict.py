import dataclasses

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from sweep.devices.pytorch.eager import functional
from sweep.judge.diff import Tolerance
from sweep.judge.operands import make_job
from sweep.judge.reference import Expected
from sweep.judge.stages import compute
from sweep.judge.verdict import fails, judge
from sweep.model.dtypes import BFLOAT16, FLOAT16, FLOAT_DTYPES
from sweep.model.job import Computed, DeviceInfo
from sweep.model.line import parse_line
from sweep.model.notes import Fact
from sweep.model.roles import OPERAND_OF
from sweep.model.verdict import Status
from tests.support import valid_cases

SMALL = "conv2d batch=2 in_channels=4 out_channels=3 size=7x6 kernel=3 bias=true"
FILLS = ["integers", "normal", "uniform", "ones", "nonfinite", "large"]
LONG = "conv2d batch=16 in_channels=2 out_channels=8 size=80 kernel=3 bias=true"


def expect(line, tensor="output"):
    return Expected(make_job(parse_line(line)), tensor)


def verdict_on(values, expected, **tolerance):
    return judge(
        Computed(expected.dtype.round(values), expected.dtype.name), expected, Tolerance(**tolerance)
    )


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@settings(max_examples=400)
@given(valid_cases, st.sampled_from(FLOAT_DTYPES), st.sampled_from(FILLS))
def test_computing_in_float64_and_rounding_once_is_never_worse_than_close(case, dtype, fill):
    job = make_job(dataclasses.replace(case, dtype=dtype, fill=fill))
    tensors = {role: torch.tensor(values).double().requires_grad_() for role, values in job.operands.items()}
    output = functional(case, tensors)
    leaves = [tensors[OPERAND_OF[name]] for name in case.tensors[1:]]
    results = [output, *torch.autograd.grad(output, leaves, tensors["grad_output"])]
    for name, result in zip(case.tensors, results, strict=True):
        assert verdict_on(result.detach().numpy(), Expected(job, name)).status in (Status.EXACT, Status.CLOSE)


@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
@pytest.mark.parametrize("tensor", ["output", "grad_input", "grad_weight", "grad_bias"])
@pytest.mark.parametrize("error", [1, np.nan, np.inf])
def test_one_misplaced_term_is_wrong_however_long_the_sum(dtype, tensor, error):
    expected = expect(f"{LONG} dtype={dtype}", tensor)
    values = expected.values.copy()
    values.flat[-1] += error
    verdict = verdict_on(values, expected)
    assert (verdict.status, verdict.n_diff) == (Status.WRONG, 1)
    assert verdict.worst_index == str([length - 1 for length in values.shape])
    assert verdict.worst_expected == expected.values.flat[-1]


@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
@pytest.mark.parametrize("fill", FILLS)
@pytest.mark.parametrize("factor", [0, -1])
def test_a_zeroed_or_negated_tensor_is_wrong(dtype, fill, factor):
    expected = expect(f"{LONG} dtype={dtype} fill={fill}", "grad_weight")
    assert verdict_on(factor * expected.values, expected).status is Status.WRONG


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("narrow", [FLOAT16, BFLOAT16], ids=["tf32", "bfloat16"])
def test_narrowed_operands_are_imprecise(dtype, narrow):
    expected = expect(f"{SMALL} fill=normal dtype={dtype}")
    operands = {
        role: narrow.round(values.astype(np.float64)) for role, values in expected.job.operands.items()
    }
    assert verdict_on(compute(expected.job.case, operands, "output"), expected).status is Status.IMPRECISE


def test_float64_that_is_computed_in_float32_is_imprecise():
    expected = expect(f"{SMALL} fill=normal dtype=float64")
    assert (
        verdict_on(expected.values.astype(np.float32).astype(np.float64), expected).status is Status.IMPRECISE
    )


def test_a_bfloat16_sum_that_sticks_at_256_is_imprecise_only_while_it_keeps_its_leading_digits():
    line = "conv1d out_channels=8 size={} kernel=1 bias=true dtype=bfloat16 fill=ones"
    near, far = (verdict_on(np.full(8, 256.0), expect(line.format(n), "grad_bias")) for n in (270, 400))
    assert (near.status, near.notes[-1].fact) == (Status.IMPRECISE, Fact.WIDE_BOUND)
    assert (far.status, far.cause) == (Status.WRONG, "lost_digits")


def test_a_plain_float32_sum_of_one_repeated_number_is_close():
    for seed in range(20):
        expected = expect(f"{LONG} grad_layout=expanded fill=normal seed={seed}", "grad_bias")
        one_by_one = np.cumsum(expected.job.operands["grad_output"][:, 0], dtype=np.float32)[-1]
        assert verdict_on(np.full(8, one_by_one), expected).status is Status.CLOSE


def test_the_noise_of_an_fft_is_close_where_every_window_lies_in_padding():
    expected = expect("conv2d size=1 kernel=1 stride=4 padding=3")
    assert not expected.sums.any()
    assert verdict_on(expected.values + 1e-7, expected).status is Status.CLOSE


def test_overflow_is_exact_only_with_the_right_sign():
    expected = expect(f"{LONG} dtype=float16 fill=ones", "grad_bias")
    assert expected.values[0] > FLOAT16.largest
    assert verdict_on(np.full(8, np.inf), expected).status is Status.EXACT
    assert verdict_on(np.full(8, -np.inf), expected).status is Status.WRONG


def test_a_tensor_that_thinning_left_mostly_zero_is_in_doubt():
    expected = expect("conv2d batch=16 size=64 kernel=1 dtype=bfloat16", "grad_input")
    assert verdict_on(expected.values, expected).notes == (Fact.MOSTLY_ZERO(),)


def test_the_users_tolerance_decides_both_ways():
    expected = expect(SMALL)
    assert verdict_on(expected.values + 1, expected, atol=2).status is Status.CLOSE
    assert verdict_on(expected.values + 1e-5, expected).status is Status.CLOSE
    assert verdict_on(expected.values + 1e-5, expected, atol=0, rtol=0).status is Status.WRONG


def test_shape_dtype_and_changed_operands():
    expected = expect(SMALL)

    def status(*arguments, **named):
        return judge(Computed(*arguments, **named), expected, Tolerance()).status

    assert status(expected.rounded, "float32") is Status.EXACT
    assert status(expected.rounded.swapaxes(2, 3), "float32") is Status.WRONG_SHAPE
    assert status(expected.rounded, "float16") is Status.WRONG_SHAPE
    assert status(expected.rounded, "float32", changed_operands=("input",)) is Status.WRONG


@pytest.mark.parametrize(
    ("dtype", "asked_for", "strict", "failing"),
    [
        ("float32", False, False, True),
        ("float32", True, False, False),
        ("float32", True, True, True),
        ("float64", True, False, True),
        ("bfloat16", False, False, False),
        ("float16", False, True, True),
    ],
)
def test_when_imprecise_fails_the_run(dtype, asked_for, strict, failing):
    assert (
        fails(Status.IMPRECISE, dtype, DeviceInfo("cpu", "", {}, narrow_float32=asked_for), strict) is failing
    )
