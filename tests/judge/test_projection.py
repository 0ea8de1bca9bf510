import numpy as np
import pytest

from sweep.judge.diff import Tolerance
from sweep.judge.operands import make_job
from sweep.judge.projection import can_project
from sweep.judge.reference import Expected
from sweep.judge.verdict import judge
from sweep.model.job import Computed
from sweep.model.line import parse_line

SHAPE = "batch=4 in_channels=48 out_channels=40 size=26x27 kernel=3 stride=1x2 padding=1 bias=true"


def mistakes(right, step):
    one, pair, fraction, lost = (right.copy() for _ in range(4))
    one[-1, -1, -1, -1] += step[-1, -1, -1, -1]
    pair[0, 0, 1, 1] += step[0, 0, 1, 1]
    pair[0, 1, 1, 1] -= step[0, 1, 1, 1]
    fraction[1, 1, 1, 1] = np.nextafter(right[1, 1, 1, 1], np.float32(np.inf))
    lost[2, 2, 2, 2] = np.nan
    return one, pair, fraction, lost, right[::-1], right[:, ::-1], np.zeros_like(right)


@pytest.mark.parametrize("fill", ["integers", "model_exact", "large"])
@pytest.mark.parametrize("tensor", ["output", "grad_input", "grad_weight"])
@pytest.mark.parametrize("op", ["conv2d", "conv_transpose2d"])
def test_it_passes_the_right_result_without_the_reference_and_no_other(op, tensor, fill):
    job = make_job(parse_line(f"{op} {SHAPE} fill={fill}"))
    right, expected = Expected(job, tensor).rounded, Expected(job, tensor)
    assert can_project(expected)
    assert judge(Computed(right, "float32"), expected, Tolerance()).status == "exact"
    assert "values" not in vars(expected)
    for wrong in mistakes(right, np.broadcast_to(expected.step, right.shape)):
        assert judge(Computed(wrong.copy(), "float32"), Expected(job, tensor), Tolerance()).n_diff


@pytest.mark.parametrize("more", ["fill=model", "fill=nonfinite", "groups=2", "post=relu", "dtype=int8"])
def test_it_leaves_alone_what_is_not_linear_in_whole_numbers(more):
    assert not can_project(Expected(make_job(parse_line(f"conv2d {SHAPE} {more}")), "output"))
