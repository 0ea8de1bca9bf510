"""The curved activations, and the paddings that repeat the input."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import sweep
from sweep.judge.operands import count_terms
from sweep.judge.stages import compute
from sweep.model.errors import BadInput
from sweep.model.line import parse_line, why_invalid
from sweep.model.steps import BORDERS, POST_STEPS
from tests.judge.test_deployed import EXAMPLE, LAYER, one_tap_lost_in_one_place, row_of
from tests.support import imported, lines_of, needs, statuses, valid_cases

CURVES = [name for name, step in POST_STEPS.items() if step.is_curved]


@pytest.mark.parametrize("name", CURVES)
def test_a_curve_is_pytorchs_and_turns_where_its_record_says(name):
    step, y = POST_STEPS[name], np.linspace(-40, 40, 8001)
    values = step.reference(y)
    np.testing.assert_allclose(values, getattr(F, name)(torch.from_numpy(y)), 1e-14, 1e-14)
    assert (np.diff(values[y >= step.lowest_at]) >= 0).all()
    assert (np.diff(values[y <= step.lowest_at]) <= 0).all()


@settings(max_examples=150)
@given(valid_cases, st.sampled_from(list(BORDERS)))
def test_no_sum_behind_a_border_has_more_terms_than_are_counted(case, border):
    assume(not why_invalid(case := replace(case, pre=border, bias=False)))
    ones = {role: np.ones(shape) for role, shape in case.shapes.items()}
    for tensor in case.tensors:
        assert compute(case, ones, tensor).max(initial=0) <= count_terms(case, tensor)


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ("pre=reflect padding=3", "a padding less than the size"),
        ("pre=circular padding_after=4", "a padding of at most the size"),
        ("pre=replicate padding=-1", "no negative padding"),
        ("pre=replicate padding=same", "its padding as numbers"),
        ("post=silu dtype=uint8 fill=normal", "needs fill=integers"),
    ],
)
def test_what_a_step_cannot_take(keys, reason):
    with pytest.raises(BadInput, match=reason):
        parse_line(f"conv1d size=3 kernel=1 {keys}")


def test_a_sample_holds_only_the_borders_that_fit():
    grid = '[[grid]]\nop = "conv2d"\nsize = [1, 2, 3]\nkernel = 1\npadding = [1, 2]\n'
    grid += 'pre = ["reflect", "circular"]'
    assert len(lines_of(grid)) == 8
    assert set(lines_of(grid, sample=7)) < set(lines_of(grid))


def _with_post(step, *given, **named):
    return EXAMPLE(*given, **named | {"post": [step]})


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "uint8"])
@pytest.mark.parametrize("name", CURVES)
def test_a_curve_passes_and_no_other_activation_passes_for_it(name, dtype):
    line = f"{LAYER} dtype={dtype} post={name}"
    assert row_of(line, EXAMPLE).status in ("exact", "close")
    # One step of this int8 output is larger than the differences between some curves.
    others = {"relu", *CURVES} if dtype != "uint8" else {"sigmoid", "relu6"}
    for other in others - {name}:
        assert row_of(line, partial(_with_post, other)).failed, other


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("post", [*CURVES, "batchnorm+silu+add"])
def test_one_lost_tap_shows_behind_a_curve(post, seed):
    assert row_of(f"{LAYER} seed={seed} post={post}", one_tap_lost_in_one_place).failed


@pytest.mark.parametrize("name", CURVES)
def test_noise_is_not_the_rounding_of_a_long_half_sum_behind_a_curve(name):
    def shuffled(x, *rest, **named):
        y = EXAMPLE(x, *rest, **named)
        return y if x.eq(x.round()).all() else y.flip(0)

    line = f"conv2d batch=2 in_channels=64 size=9 kernel=3 dtype=bfloat16 fill=normal post={name}"
    assert row_of(line, shuffled).status == "wrong"


@pytest.mark.slow
def test_a_file_gets_only_the_steps_that_it_declares(kernel):
    source = """
        CASE_FEATURES = ["fused", "silu"]
        def conv2d(*given, pre, post, **named):
            return getattr(F, post[0])(F.conv2d(*given, **named))
    """
    lines = [f"conv2d size=4 kernel=3 fill=normal {keys}" for keys in ("post=relu", "post=silu", "post=gelu")]
    rows = sweep.run([*lines, f"{lines[0]} pre=reflect"], [kernel(source)])
    assert [status == "unsupported" for status in statuses(rows)] == [False, False, True, True]
    assert not rows.failed.any()


@needs("onnx")
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("opset", [13, 20])
def test_exported_layers_keep_their_steps(workdir, opset):
    class Activation(torch.nn.Module):
        def __init__(self, function):
            super().__init__()
            self.function = function

        def forward(self, x):
            return self.function(x)

    layers = [
        ("zeros", F.silu, "post=silu"),
        ("reflect", F.gelu, "pre=reflect post=gelu"),
        ("replicate", F.hardswish, "pre=replicate post=hardswish"),
        ("reflect", lambda x: x * F.relu6(x + 3) / 6, "pre=reflect post=hardswish"),
        ("zeros", torch.sigmoid, "post=sigmoid"),
        ("zeros", lambda x: F.leaky_relu(x, 0.2), "post=leaky_relu"),
        ("reflect", lambda x: F.gelu(x, approximate="tanh"), "pre=reflect"),
        ("replicate", lambda x: x.clamp(0, 127), "pre=replicate"),
    ]
    model = torch.nn.Sequential()
    for mode, function, _ in layers:
        model.extend([torch.nn.Conv2d(2, 2, 3, 1, 1, bias=False, padding_mode=mode), Activation(function)])
    torch.onnx.export(model, (torch.ones(1, 2, 5, 5),), "net.onnx", dynamo=False, opset_version=opset)
    lines, notes = imported((workdir / "net.onnx").read_bytes())
    layer = "conv2d in_channels=2 out_channels=2 size=5 kernel=3 padding=1"
    assert [line for line in lines if "pre=" in line or "post=" in line] == [
        f"{layer} {keys}" for *_, keys in layers
    ]
    assert "a leaky relu's own slope, for which 0.01 stands" in notes


@pytest.mark.parametrize(
    ("written", "post"),
    [
        ("swish:1", "silu"),
        ("eltwise_gelu_erf+sum", "gelu+add"),
        ("hardswish:0.166667:0.5", "hardswish"),
        ("logistic", "sigmoid"),
        ("relu:0.01", "leaky_relu"),
        ("swish:2+relu", "relu"),
    ],
)
def test_onednns_post_ops(workdir, written, post):
    lines, _ = imported(f"--conv --dir=FWD_D --attr-post-ops={written} mb1ic1ih5oc1oh3kh3ph0")
    assert lines == [f"conv2d size=5 kernel=3 grads=none post={post}"]


def test_a_tables_padding_mode(workdir):
    lines, _ = imported("size,kernel,padding,padding_mode\n9,3,1,reflect\n9,3,same,circular", "layers.csv")
    assert lines == [f"conv2d size=9 kernel=3 padding=1 pre={mode}" for mode in ("reflect", "circular")]
