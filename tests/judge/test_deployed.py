"""On real kernels, with and without a fault, in this process."""

import runpy
from dataclasses import replace
from functools import partial

import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from sweep.devices.pytorch import eager
from sweep.devices.pytorch.cpu import Cpu
from sweep.judge.operands import make_job
from sweep.model.job import DeviceInfo, Job
from sweep.model.keys import KEYS
from sweep.model.line import parse_line, why_invalid
from sweep.runner.check import Checker, question_on
from sweep.runner.orders import LaneSetup
from sweep.runner.outcome import Outcome
from tests.support import ROOT, valid_cases

pytestmark = pytest.mark.filterwarnings("ignore")

EXAMPLE = runpy.run_path(str(ROOT / "examples" / "fused_kernel.py"))["conv2d"]
LAYER = "conv2d batch=2 in_channels=8 out_channels=4 size=6 kernel=3 bias=true"


def check(case, run_job, strict=False, **facts):
    def outcome(job):
        copy = Job(job.case, {role: values.copy() for role, values in job.operands.items()})
        return Outcome.of(job, {name: answer for some in run_job(copy) for name, answer in some.items()})

    setup, info = LaneSetup([], {}, strict=strict), DeviceInfo("cpu", "", {}, **facts)
    checker = Checker("kernel", info, setup, lambda jobs: list(map(outcome, jobs)))
    return [one.verdict for one in checker.check([question_on(make_job(case))])]


def row_of(line, function, **more):
    forward = partial(eager.forward_by, function)
    return check(parse_line(line), lambda job: eager.run_job(job, torch.device("cpu"), forward), **more)[0]


def one_tap_lost_in_one_place(x, w, b, **named):
    y, without = EXAMPLE(x, w, b, **named), w.clone()
    without[1, 0, 0, 0] = 0
    y[1, 1, 2, 2] = EXAMPLE(x, without, b, **named)[1, 1, 2, 2]
    return y


@pytest.fixture(scope="module")
def pytorch():
    """Without oneDNN, whose bugs the shipped rules describe."""
    device, engine = Cpu("cpu", {"engine": "fbgemm"}), torch.backends.quantized.engine
    if "fbgemm" not in torch.backends.quantized.supported_engines:
        pytest.skip("this torch has no FBGEMM")
    device.start()
    with torch.backends.mkldnn.flags(enabled=False):
        yield lambda job: (answers for _, answers in device.replies([job]))
    torch.backends.quantized.engine = engine


@settings(max_examples=400)
@given(valid_cases, st.data())
def test_pytorch_passes_whatever_surrounds_the_convolution(pytorch, case, data):
    def pick(*values):
        return data.draw(st.sampled_from(values))

    keys = {"dtype": pick("float32", "bfloat16", "float16", "uint8", "uint8"), "batch": max(case.batch, 1)}
    keys |= {
        "pre": pick("none", *KEYS["pre"].kind.words),
        "post": pick(*KEYS["post"].kind.usual, "relu6+batchnorm", "sigmoid+batchnorm+add"),
    }
    keys |= {"padding": pick(case.padding, case.padding, "same_upper", "same_lower")}
    keys |= {"fill": pick("integers", "integers", "normal", "large")}
    if keys["dtype"] == "uint8":
        keys |= {"scales": pick("tensor", "channel"), "zero_point": pick(0, 3, 128, 253)}
    assume(not why_invalid(case := replace(case, **keys)))
    for row in check(case, pytorch, saturates=True):
        assert not row.failed, row.message
        assert row.status in ("exact", "unsupported") or not case.source.whole or case.is_curved


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "keys", ["post=relu", "post=batchnorm+add+relu6", "dtype=uint8", "dtype=int8 post=relu6"]
)
def test_a_wrong_element_shows_although_an_activation_or_the_range_hides_it(keys, seed):
    line = f"{LAYER} seed={seed} {keys}".replace("in_channels=8", "in_channels=3")
    assert row_of(line, EXAMPLE).status == "exact"
    assert row_of(line, one_tap_lost_in_one_place).status == "wrong"


def test_the_message_says_that_other_operands_showed_it():
    def negatives_doubled(x, w, b, post, **named):
        y = EXAMPLE(x, w, b, post=post, **named)
        return y if w[0, 0, 0, 0] == make_job(parse_line(LAYER)).operands["weight"][0, 0, 0, 0] else 2 * y

    row = row_of(f"{LAYER} post=relu", negatives_doubled)
    assert (row.status, row.n_diff) == ("wrong", 0)
    assert row.message.startswith("on operands that show what was clipped")


def in_pairs(limit_sums):
    """A 1x1 layer as x86 computes it without VNNI, or with a 16-bit accumulator too."""

    def conv2d(x, w, b, zero_point, output_zero_point, input_scale, weight_scale, output_scale, **_):
        products = x.double()[:, None] * w.double()[None]
        sums = products.unflatten(2, (-1, 2)).sum(3).clamp(-(2**15), 2**15 - 1).sum(2)
        sums = sums.clamp(-(2**15), 2**15 - 1) if limit_sums else sums
        sums = sums - zero_point * w.double().sum(1)
        y = sums * (input_scale * weight_scale / output_scale).item() + output_zero_point.item()
        return y.round().clamp(0, 255).to(x.dtype)

    return conv2d


@pytest.mark.parametrize(
    ("limit_sums", "facts", "verdict"),
    [
        (False, {"saturates": True}, ("imprecise", "saturation", False)),
        (False, {"saturates": True, "strict": True}, ("imprecise", "saturation", True)),
        (False, {}, ("wrong", "saturation", True)),
        (True, {"saturates": True}, ("wrong", "", True)),
    ],
)
def test_only_the_documented_saturation_passes_and_only_without_vnni(limit_sums, facts, verdict):
    line = "conv2d in_channels=32 out_channels=8 size=6 kernel=1 dtype=uint8 zero_point=128"
    assert row_of(line, in_pairs(limit_sums)).status == "exact"
    row = row_of(f"{line} fill=large", in_pairs(limit_sums), **facts)
    assert (row.status, row.cause, row.failed) == verdict
    assert ("is documented" in row.message) == (row.status == "imprecise")


def _garbage_on_large_values(x, w, b, **named):
    y = EXAMPLE(x, w, b, **named)
    return y * 0 if w.max() > 100 and x.max() > 200 else y


def _padded_with_a_stored_zero(x, w, b, padding, **named):
    return EXAMPLE(torch.nn.functional.pad(x, [1] * 4), w, b, padding=0, **named)


@pytest.mark.parametrize(
    ("keys", "kernel"),
    [
        ("fill=large", _garbage_on_large_values),
        ("fill=large", lambda x, w, b, **named: EXAMPLE(x, w.double().where(w > -128, 128), b, **named)),
        (
            "fill=normal",
            lambda *given, **named: EXAMPLE(*given, **named | {"output_zero_point": torch.tensor(0)}),
        ),
        ("fill=normal post=relu6", lambda *given, **named: EXAMPLE(*given, **named | {"post": ["relu"]})),
        (
            "post=add",
            lambda *given, **named: EXAMPLE(*given, **named | {"output_scale": named["input_scale"]}),
        ),
        ("padding=1 zero_point=1", _padded_with_a_stored_zero),
    ],
)
def test_int8_bugs_that_tame_operands_or_the_excuse_of_saturation_would_hide(keys, kernel):
    row = row_of(f"{LAYER} dtype=uint8 {keys}", kernel, saturates=True)
    assert (row.status, row.cause) == ("wrong", "")


@pytest.mark.parametrize(("dtype", "narrow"), [("float32", torch.float16), ("float64", torch.float32)])
def test_large_values_show_an_intermediate_of_too_little_range(dtype, narrow):
    def through(*operands, **named):
        return EXAMPLE(*operands, **named).to(narrow).to(operands[0].dtype)

    statuses = [
        row_of(f"{LAYER} dtype={dtype} fill={fill}", through).status for fill in ("integers", "large")
    ]
    assert statuses == ["exact", "wrong"]


@settings(max_examples=60)
@given(valid_cases, st.sampled_from(["contiguous", "channels_last"]))
def test_the_sampled_places_agree_with_pytorch(pytorch, case, layout):
    (row,) = check(replace(case, fill="sampled", input_layout=layout), pytorch)
    assert row.status == "exact", row.message


@pytest.mark.parametrize("spoil", [lambda x: x.flatten()[: 2**17].repeat(4).view_as(x), lambda x: x.roll(1)])
def test_an_index_that_wraps_shows_at_the_sampled_places(pytorch, monkeypatch, spoil):
    conv2d = torch.nn.functional.conv2d
    monkeypatch.setattr(
        torch.nn.functional, "conv2d", lambda x, *rest, **named: conv2d(spoil(x), *rest, **named)
    )
    (row,) = check(parse_line("conv2d batch=2 in_channels=4 size=256 kernel=3 fill=sampled"), pytorch)
    assert (row.status, row.elements < 20_000) == ("wrong", True)
