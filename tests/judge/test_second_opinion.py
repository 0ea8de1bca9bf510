"""On the controls, in this process."""

import itertools
from dataclasses import replace

import pytest
import torch

from sweep.devices.pytorch import eager
from sweep.judge.operands import make_job
from sweep.model.job import DeviceInfo, Job
from sweep.model.line import parse_line
from sweep.runner.check import Checker, question_on
from sweep.runner.orders import LaneSetup
from sweep.runner.outcome import Outcome
from sweep.selftest.controls import CONTROLS, SLIPS, direct
from sweep.selftest.device import ControlKernel

LAYER = "conv2d batch=2 in_channels=8 out_channels=4 size=13x11 padding=1"
GROUPED = "conv2d batch=3 in_channels=4 out_channels=6 size=6 kernel=3 groups=2 fill=nonfinite"


def check(name, line, spoil=None, **changes):
    """`spoil` gets the control's algorithm and its operands."""
    kernel = ControlKernel(name)
    own = kernel.control = replace(kernel.control, **changes)
    if spoil:
        kernel.control = replace(own, algorithm=lambda x, w: spoil(own.algorithm, x, w))

    def outcome(job):
        copy = Job(job.case, {role: values.copy() for role, values in job.operands.items()})
        stages = eager.run_job(copy, torch.device("cpu"), kernel.forward, kernel.backward)
        return Outcome.of(job, {tensor: answer for some in stages for tensor, answer in some.items()})

    info = DeviceInfo("cpu", "", {}, narrow_float32=own.narrow)
    checker = Checker(name, info, LaneSetup([], {}), lambda jobs: list(map(outcome, jobs)))
    return [one.verdict for one in checker.check([question_on(make_job(parse_line(line)))])]


def verdicts(rows):
    return [(row.status, row.cause) for row in rows]


def layer_of(name, layer=LAYER):
    return f"{layer} kernel={CONTROLS[name].kernels[0]} dtype={CONTROLS[name].dtype}"


@pytest.mark.parametrize("name", ["winograd_9", "winograd_4_float16", "winograd_6_tf32"])
@pytest.mark.parametrize("fill", ["integers", "normal"])
def test_rounding_past_the_bounds_is_imprecise_and_named_in_the_gradients_too(name, fill):
    rows = check(name, f"{layer_of(name, 'conv2d batch=2 size=13x11 padding=1')} fill={fill}")
    # In float16 the weight gradient's longer sums have a bound that is wide enough.
    rows = rows[:2] if "float16" in name else rows
    assert set(verdicts(rows)) == {("imprecise", "winograd")}
    assert all("Winograd or FFT" in row.message for row in rows)
    # Only plain float32 promises more.
    assert {row.failed for row in rows} == {name == "winograd_9"}


@pytest.mark.parametrize(("name", "slip"), list(itertools.product(CONTROLS, SLIPS)))
def test_every_control_with_a_slip_is_wrong_in_every_tensor(name, slip):
    assert verdicts(check(f"{name}+{slip}", layer_of(name))) == [("wrong", "")] * 3


def every_third_call(algorithm, x, w, calls=itertools.count()):  # noqa: B008
    return algorithm(x, w) * (1.05 if next(calls) % 3 == 0 else 1)


@pytest.mark.parametrize(
    "spoil",
    [
        pytest.param(lambda run, x, w: run(x.clamp(-3, 3), w), id="a clamp"),
        pytest.param(lambda run, x, w: run(x, w) + 3, id="an offset"),
        pytest.param(lambda run, x, w: run(x, w) * 1.05, id="a gain"),
        pytest.param(lambda run, x, w: run(x, w).round(), id="a cast to integers"),
        pytest.param(lambda run, x, w: run(x, w).clamp(max=100), id="saturation"),
        pytest.param(every_third_call, id="a race"),
    ],
)
def test_a_bug_that_moves_no_term_does_not_pass_for_winograds_rounding(spoil):
    rows = check("winograd_9", f"{LAYER} kernel=5 grads=none", spoil)
    assert verdicts(rows) == [("wrong", "")]


def test_narrowed_products_in_a_plain_sum_are_not_put_down_to_winograd():
    rows = check("bfloat16_pass", f"{LAYER} kernel=3 fill=normal", narrow=False)
    assert verdicts(rows) == [("imprecise", "")] * 3
    assert all(row.failed for row in rows)


def test_a_half_tile_may_overflow_but_no_bug_hides_behind_that():
    line = "conv2d batch=8 size=20 kernel=3 dtype=float16 fill=ones grads=weight"
    _, gradient = check("winograd_4_float16", line)
    assert (gradient.status, gradient.worst_actual) == ("imprecise", float("inf"))
    assert "overflow" in gradient.message
    assert check("winograd_4_float16+dropped_tap", line)[1].status == "wrong"
    always = check("winograd_4_float16", line, lambda run, x, w: run(x, w) * float("inf"))
    assert [row.status for row in always] == ["wrong"] * 2


def test_a_nan_that_crosses_groups_is_named_only_where_nothing_else_is_wrong():
    assert verdicts(check("block_diagonal", GROUPED))[:2] == [("wrong", "nan_across_groups")] * 2
    assert verdicts(check("block_diagonal+flipped_kernel", GROUPED))[:2] == [("wrong", "")] * 2
    to_other_samples = check("block_diagonal", GROUPED, lambda _, x, w: direct(x + 0 * x.sum(), w))
    assert verdicts(to_other_samples)[0] == ("wrong", "")
