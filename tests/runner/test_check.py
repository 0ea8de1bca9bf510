import platform

import pytest

import sweep
from sweep.model.dtypes import FLOAT_DTYPES
from tests.support import run_on_integers, sizes, statuses

pytestmark = pytest.mark.slow

FLIPS = "def conv2d(x, w, *arguments, **named): return F.conv2d(x, w.flip(-1), *arguments, **named)"


def test_a_bug_that_hides_in_a_wide_bound_is_convicted_on_integers(kernel):
    line = "conv2d in_channels=128 out_channels=4 size=6 kernel=3 dtype=bfloat16 fill=uniform grads=none"
    rows = sweep.run([line], ["cpu", kernel(FLIPS)])
    assert list(rows.failed) == [False, True]
    assert rows.status[1] == "wrong"
    assert "in a rerun on integers" in rows.message[1]


def test_a_rerun_on_integers_never_acquits(kernel):
    source = "def conv2d(x, w, *rest, **named): return F.conv2d(x.bfloat16().float(), w, *rest, **named)"
    device = kernel(source)
    rows = sweep.run(["conv2d size=9 kernel=3 fill=normal grads=none"], [device, f"{device},tf32=on"])
    assert statuses(rows) == ["imprecise", "imprecise"]
    assert list(rows.failed) == [True, False]
    assert rows.message.str.endswith("a rerun on integers found no bug").all()


def test_a_tensor_that_thinning_left_mostly_zero_gets_operands_of_its_own(kernel):
    source = """
        def convolution_backward(*arguments):
            grad_input, *rest = torch.ops.aten.convolution_backward(*arguments)
            grad_input[-1, -1, -1, -1] = 0
            return grad_input, *rest
    """
    rows = run_on_integers(["conv2d batch=16 size=64 kernel=1 dtype=bfloat16"], [kernel(source)])
    (row,) = rows[rows.tensor == "grad_input"].itertuples()
    assert (row.status, row.n_diff) == ("wrong", 0)
    assert "other integers" in row.message


def test_a_border_that_thinning_left_out_of_a_long_sum_is_checked(kernel):
    source = """
        def convolution_backward(grad_output, *arguments):
            grad_input, _, _ = torch.ops.aten.convolution_backward(grad_output, *arguments)
            without_last_row = grad_output.clone()
            without_last_row[-1, :, -1] = 0
            return grad_input, *torch.ops.aten.convolution_backward(without_last_row, *arguments)[1:]
    """
    line = "conv2d batch=16 in_channels=3 out_channels=4 size=112 kernel=3 bias=true dtype=bfloat16"
    rows = run_on_integers([line], ["cpu", kernel(source)], set={"seed": range(4)})
    sums = rows[rows.tensor.isin(["grad_weight", "grad_bias"])]
    assert statuses(sums, device="kernel.py") == ["wrong"] * 8
    assert statuses(sums, device="cpu", weak=True) == ["exact"] * 8


def test_the_baseline_columns(kernel):
    source = """
        def conv2d(x, *arguments, **named):
            assert x.shape[-1] != 5
            return F.conv2d(x, *arguments, **named) + 0.5
    """
    rows = sweep.run(sizes(4, 5), ["cpu", kernel(source)], baseline="kernel.py")
    compared = rows[rows.baseline.notna()]
    assert (
        list(zip(compared.device, compared.size_h, compared.baseline, strict=True))
        == [("cpu", 4, "kernel.py")] * 3
    )
    assert list(compared.baseline_n_diff) == list(compared.baseline_n_over_tolerance) == [4, 0, 0]
    assert list(compared.baseline_max_abs_diff) == [0.5, 0, 0]
    assert rows[rows.baseline.isna()].baseline_n_diff.isna().all()
    assert set(statuses(rows, device="cpu")) == {"exact"}


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc poisons memory")
@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
def test_output_that_was_never_written_shows_even_where_zero_is_right(kernel, dtype):
    source = """
        def conv2d(x, w, *rest, **named):
            right = F.conv2d(x, w, *rest, **named)
            torch.zeros_like(right)  # leaves a freed block that holds the right border
            output = torch.empty_like(right)
            output[..., 1:] = right[..., 1:]
            return output
    """
    lines = [f"conv2d size={size} kernel=1 padding=1 grads=none dtype={dtype}" for size in (1, 30, 700)]
    rows = run_on_integers(lines, [kernel(source)])
    assert statuses(rows) == ["wrong"] * 3
    for message, height in zip(rows.message, (3, 32, 702), strict=True):
        assert f"{height} hold the NaN that fresh memory is filled with" in message


def test_repeats_that_differ_are_unstable_and_the_worst_verdict_stands(kernel, plain_calls):
    source = """
        calls = {}
        def conv2d(x, *rest, **named):
            size = x.shape[-1]
            calls[size] = calls.get(size, 0) + 1
            error = {4: 0, 5: 1e-5, 6: 1}[size] * (calls[size] == 2)
            return F.conv2d(x, *rest, **named) + error
    """
    options = {"devices": [kernel(source)], "set": {"grads": "none"}}
    assert statuses(sweep.run(sizes(4, 5, 6), **options)) == ["exact"] * 3
    rows = sweep.run(sizes(4, 5, 6), repeat=3, **options)
    assert statuses(rows) == ["exact", "close", "wrong"]
    assert list(rows.unstable) == list(rows.message.str.count("repeats differed") == 1) == [False, True, True]
    assert list(rows.failed) == [False, False, True]


ASSUMES_A_SUM = """
    class Shortcut(torch.autograd.Function):
        @staticmethod
        def forward(ctx, y):
            return y.clone()

        @staticmethod
        def backward(ctx, gy):
            return gy if any(gy.stride()) else torch.ones_like(gy)

    def conv2d(*operands, **named):
        return Shortcut.apply(F.conv2d(*operands, **named))
"""


def test_a_kernel_that_takes_any_expanded_gradient_for_ones_fails_whatever_was_drawn(kernel):
    lines = [
        f"conv2d size=4 kernel=2 bias=true dtype={dtype} grad_layout=expanded fill={fill} seed={seed}"
        for dtype in ("float16", "bfloat16", "float32")
        for fill in ("integers", "nonfinite")
        for seed in (0, 1, 4)
    ]
    name = kernel(ASSUMES_A_SUM)
    rows = sweep.run(lines, [name, "cpu"])
    assert rows.failed.equals((rows.device == name) & (rows.tensor != "output"))
    assert not rows[rows.fill == "integers"].weak.any()
