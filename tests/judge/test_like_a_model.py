"""The fills whose operands differ by role, and the test for rounding that goes one way."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sweep.judge.diff import Tolerance
from sweep.judge.operands import make_job
from sweep.judge.reference import Expected
from sweep.judge.stages import along_channels, compute
from sweep.judge.verdict import judge
from sweep.model.dtypes import DTYPES, FLOAT_DTYPES
from sweep.model.job import Computed
from sweep.model.line import parse_line
from tests.support import valid_cases

LAYER = "conv2d batch=3 in_channels=8 out_channels=8 size=9 kernel=3 bias=true"


def verdict_on(line, change, tensor="output", tolerance=Tolerance()):  # noqa: B008
    expected = Expected(make_job(parse_line(line)), tensor)
    return judge(Computed(expected.dtype.round(change(expected)), expected.dtype.name), expected, tolerance)


@pytest.mark.parametrize("fill", ["model", "model_exact"])
def test_each_role_is_as_a_model_has_it(fill):
    x, w, b, gy = make_job(parse_line(f"{LAYER} fill={fill}")).operands.values()
    assert x.min() == 0
    assert np.signbit(x).any()
    assert x.max() > 10_000 > 1e6 * x[:, 4].max()
    assert not any(blank.any() for blank in (x[1], x[:, 2], x[:, :, :3], w[2]))
    assert 0.5 < (w == 0).mean() < 0.7
    assert 0.001 < abs(b[0]) < 0.15
    assert 1e-8 < np.abs(gy[:, 0]).max() < 1e-6


@pytest.mark.parametrize(("seed", "role"), [(0, "weight"), (1, "input"), (2, "grad_output")])
def test_the_seed_picks_the_operand_that_is_zero(seed, role):
    operands = make_job(parse_line(f"{LAYER} fill=zeros seed={seed}")).operands
    assert [name for name, values in operands.items() if not values.any()] == [role]


def test_int8_weights_use_all_their_bits():
    operands = make_job(parse_line(f"{LAYER} dtype=uint8 zero_point=3 fill=model")).operands
    assert (np.abs(operands["weight"]).max(), operands["input"].min()) == (127, 3)


@settings(max_examples=150)
@given(valid_cases, st.sampled_from(FLOAT_DTYPES), st.sampled_from(["contiguous", "expanded"]))
def test_the_exact_fill_gives_whole_steps_that_its_dtype_holds(case, dtype, layout):
    job = make_job(replace(case, fill="model_exact", dtype=dtype, grad_layout=layout))
    for tensor in case.tensors:
        expected = Expected(job, tensor)
        assert not (expected.values / expected.step % 1).any()
        assert expected.largest_sum <= 16 * expected.terms
        assert (expected.rounded == expected.values).all() or layout == "expanded"


@pytest.mark.parametrize("tensor", ["output", "grad_input", "grad_weight", "grad_bias"])
@pytest.mark.parametrize("tolerance", [Tolerance(), Tolerance(atol=1e-3)])
def test_an_error_in_the_smallest_channel_is_not_lost_among_the_large_ones(tensor, tolerance):
    def off(expected):
        return expected.values + expected.step * (expected.step == np.min(expected.step))

    assert verdict_on(f"{LAYER} fill=model", off, tensor, tolerance).status == "wrong"


def in_last_digits(rounding):
    def change(expected):
        fraction, exponent = np.frexp(expected.values)
        return np.ldexp(
            rounding(np.ldexp(fraction, expected.dtype.precision)), exponent - expected.dtype.precision
        )

    return change


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize(
    ("keys", "rounding", "direction"),
    [
        ("fill=model", np.trunc, "toward zero"),
        ("fill=normal", lambda values: np.sign(values) * np.ceil(np.abs(values)), "away from zero"),
        ("fill=uniform", None, ""),
        ("fill=normal bias=false", np.floor, "down"),
    ],
)
def test_rounding_that_goes_one_way_is_wrong(dtype, keys, rounding, direction):
    line = f"{LAYER.removesuffix(' bias=true') if 'bias' in keys else LAYER} dtype={dtype} {keys}"
    verdict = verdict_on(line, in_last_digits(rounding or np.rint))
    assert verdict.cause == ("one_sided_rounding" if rounding else "")
    assert (verdict.status, direction in verdict.message) == ("wrong" if rounding else "exact", True)


@pytest.mark.parametrize("fill", ["model", "normal", "uniform"])
def test_a_bias_that_is_added_to_rounded_sums_is_no_lean(fill):
    def twice(expected):
        case, operands = expected.job.case, expected.operands
        sums = compute(replace(case, bias=False), operands, "output")
        return DTYPES[case.dtype].round(sums) + along_channels(operands["bias"], case).astype(float)

    for seed in range(40):
        line = f"conv2d in_channels={1 + seed % 4 * 20} size=40 kernel=1 bias=true dtype=bfloat16"
        assert verdict_on(f"{line} fill={fill} seed={seed}", twice).status in ("exact", "close")
