import numpy as np
import pytest

import sweep
from sweep.cases.config import read_source
from sweep.cases.expression import Expression
from sweep.judge.reference import Expected
from sweep.model.job import Job
from sweep.model.line import parse_line, why_invalid
from sweep.triage.columns import Columns, frame_of
from tests.support import lines_of, plan_of

BASE = "conv1d size=3 kernel=2"
GRID = '[[grid]]\nop = "conv1d"\nsize = 3\nkernel = 2\n'
NORM = {"mean": [20], "variance": [3.75], "gamma": [-4], "beta": [1]}
SCALES = {"input_scale": [0.5], "weight_scale": [2], "output_scale": [4], "output_zero_point": [100]}


@pytest.mark.parametrize(
    ("line", "more", "output"),
    [
        (f"{BASE} padding=same_upper", {}, [21, 32, 3]),
        (f"{BASE} padding=same_lower", {}, [10, 21, 32]),
        (f"{BASE} stride=2 padding=same_upper", {}, [21, 3]),
        ("conv_transpose1d size=3 kernel=2 padding=same_upper", {}, [1, 12, 23]),
        ("conv_transpose1d size=3 kernel=2 padding=same_lower", {}, [12, 23, 30]),
        (f"{BASE} pre=relu", {"input": [[[-1, 2, -3]]]}, [20, 2]),
        (f"{BASE} post=batchnorm", NORM, [-1, -23]),
        (f"{BASE} post=add+relu6", {"addend": [[[-25, -20]]]}, [0, 6]),
        (f"{BASE} post=relu6+add", {"addend": [[[-25, -20]]]}, [-19, -14]),
        (f"{BASE} padding=1 dtype=uint8 zero_point=2", SCALES, [97.5, 99.75, 102.5, 100.25]),
        (f"{BASE} dtype=int8 bias=true", SCALES | {"bias": [80]}, [125.25, 127]),
    ],
)
def test_the_meaning(line, more, output):
    operands = {"input": [[[1, 2, 3]]], "weight": [[[1, 10]]]} | more
    job = Job(parse_line(line), {role: np.array(values, float) for role, values in operands.items()})
    assert Expected(job, "output").values.ravel().tolist() == output


def test_the_keys_come_last_and_only_a_pad_op_keeps_the_gradients():
    case = parse_line("conv1d post=add+relu pre=relu zero_point=3 scales=channel dtype=int8 size=3 kernel=2")
    assert case.line == f"{BASE} dtype=int8 scales=channel zero_point=3 pre=relu post=add+relu"
    assert (case.features, case.tensors) == ({"quantized", "fused"}, ("output",))
    assert parse_line(f"{BASE} scales=tensor zero_point=0 pre=none post=none").line == BASE
    assert len(parse_line(f"{BASE} pre=pad").tensors) == 3


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("post=rellu", "did you mean 'relu'"),
        ("post=relu,add", "join several with"),
        ("post=add+relu+add", "add twice"),
        ("zero_point=3", "need dtype=int8"),
        ("dtype=uint8 zero_point=-1", "within the dtype's range"),
        ("dtype=int8 grads=input", "has no gradients"),
        ("dtype=int8 fill=normal post=add", "needs fill=integers"),
        ("post=relu fill=nonfinite", "takes no fill=nonfinite"),
        ("padding=same pre=pad", "padding as numbers"),
    ],
)
def test_what_is_invalid(keys, cause):
    with pytest.raises(sweep.BadInput, match=cause):
        parse_line(f"{BASE} {keys}")


@pytest.mark.parametrize(
    ("text", "holds"),
    [
        ("relu in post", False),
        ("relu6 in post", True),
        ("relu not in post", True),
        ("post == none", False),
        ("scales == tensor", True),
        ("dtype in [int8, uint8]", True),
    ],
)
def test_a_condition_means_the_same_to_a_rule_and_to_triage(text, holds):
    case = parse_line(f"{BASE} dtype=int8 post=add+relu6")
    assert Expression(text, "where").holds(case.flat()) is holds
    assert Columns(frame_of([case]))[text].tolist() == [holds]


def test_a_chain_needs_no_quotes_in_a_grid_or_an_option():
    wanted = [f"{BASE} post=add+relu"]
    assert lines_of(GRID + 'post = ["relu", "add + relu"]', where="post == add+relu") == wanted
    assert lines_of(BASE, set=["post=none,add+relu"]) == [BASE, *wanted]
    with pytest.raises(sweep.BadInput, match="did you mean 'relu'"):
        lines_of(GRID + 'post = "add+rellu"')


def test_a_sample_holds_only_valid_cases_and_all_of_them():
    keys = 'dtype = ["float32", "uint8"]\nzero_point = [0, 3]\nfill = ["integers", "nonfinite"]\n'
    text = GRID + keys + 'pre = ["none", "pad"]\npadding = [1, "same_lower"]\npost = ["none", "add"]'
    assert sorted(lines_of(text, sample=1000)) == sorted(lines_of(text))


def test_huge_passes_two_to_the_31():
    for case in plan_of(read_source("huge").text):
        assert not why_invalid(case)
        assert max(np.prod(shape) for shape in case.shapes.values()) > 2**31
