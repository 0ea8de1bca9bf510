import numpy as np
import pytest
import torch

from sweep.judge.bounds import is_decisive
from sweep.judge.diff import digest
from sweep.judge.fills import fill_array
from sweep.judge.operands import make_job
from sweep.judge.reference import Expected
from sweep.model.dtypes import DTYPES
from sweep.model.line import parse_line

LONG_SUMS = "conv2d batch=16 in_channels=32 out_channels=32 size=32 kernel=3 padding=1 bias=true"


@pytest.mark.parametrize(
    ("fill", "dtype", "thinning", "pinned"),
    [
        ("integers", "float32", 1, "005b5c42bb3f870d"),
        ("integers", "bfloat16", 4, "ffe64209b22711c6"),
        ("normal", "float64", 1, "7953f256da88d776"),
        ("normal", "float32", 1, "b238ebe053da95cd"),
        ("normal", "bfloat16", 1, "25d6c72443a8e6fe"),
        ("uniform", "float64", 1, "78571b32edf4c240"),
        ("uniform", "float16", 1, "7674fe835553e2cd"),
    ],
)
def test_operands_keep_their_bits(fill, dtype, thinning, pinned):
    """Stored digests are comparable only while these stay as they are."""
    assert digest(fill_array("input", (2, 3, 50, 7), fill, dtype, thinning, seed=0)) == pinned


def test_an_operand_does_not_depend_on_layouts_or_geometry():
    plain = make_job(parse_line("conv2d in_channels=2 size=8 kernel=3")).operands
    other = make_job(
        parse_line("conv2d in_channels=2 size=8 kernel=3 stride=2 input_layout=strided")
    ).operands
    reseeded = make_job(parse_line("conv2d in_channels=2 size=8 kernel=3 seed=1")).operands
    for role in ("input", "weight"):
        assert np.array_equal(plain[role], other[role])
        assert not np.array_equal(plain[role], reseeded[role])


def test_fills_have_their_distributions():
    def values(fill):
        return fill_array("input", (200_000,), fill, "float64", 1, seed=0)

    assert set(values("integers")) == {-4, -3, -2, -1, 1, 2, 3, 4}
    assert 0 < values("uniform").min() < values("uniform").max() < 1
    assert values("uniform").mean() == pytest.approx(0.5, abs=0.005)
    assert (values("normal").mean(), values("normal").std()) == pytest.approx((0, 1), abs=0.005)
    assert np.mean(np.abs(values("normal")) < 2) == pytest.approx(0.9545, abs=0.005)


def test_ones_include_the_upstream_gradient():
    operands = make_job(parse_line(f"{LONG_SUMS} fill=ones dtype=bfloat16")).operands
    assert {role: set(values.flat) for role, values in operands.items()} == {
        role: {1} for role in ("input", "weight", "bias", "grad_output")
    }


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
def test_integers_are_thinned_until_every_sum_fits_and_most_results_stay_non_zero(dtype):
    case = parse_line(f"{LONG_SUMS} dtype={dtype}")
    for tensor in case.tensors:
        expected = Expected(make_job(case), tensor)
        assert is_decisive(expected)
        assert np.mean(expected.values != 0) > 0.5


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
def test_rounding_is_that_of_pytorch(dtype):
    bits = np.random.PCG64(0).random_raw(100_000).astype(np.uint32).view(np.float32)
    values = bits[np.isfinite(bits)]
    theirs = torch.from_numpy(values).to(getattr(torch, dtype)).float().numpy()
    np.testing.assert_array_equal(DTYPES[dtype].round(values.astype(np.float64)), theirs)


def test_bfloat16_is_rounded_once():
    assert DTYPES["bfloat16"].round(np.array([1 + 2**-8 + 2**-40])) == 1 + 2**-7
