"""Padding that differs between the two sides of an axis, or is negative."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import sweep
from sweep.cases.expression import Expression
from sweep.cases.neighbours import one_step_from
from sweep.devices.backward.device import Decomposed
from sweep.devices.pytorch.cpu import Cpu
from sweep.devices.spec import parse_devices
from sweep.judge.operands import make_job
from sweep.judge.reference import Expected
from sweep.model.job import DeviceInfo, Job
from sweep.model.line import parse_line, why_invalid
from sweep.model.verdict import Status
from sweep.runner.orders import LaneSetup
from sweep.triage.bug_report import run_script
from sweep.triage.inquiry import Evidence
from sweep.triage.repro import write_script
from sweep.triage.rules import Rule
from sweep.triage.trial import Signature, Trial
from tests.support import imported, lines_of, needs, rules_for, run_on_integers, valid_cases

LAYER = "in_channels=2 out_channels=4 size=6x5 kernel=3x2 stride=2x1"
UNEVEN = [f"{op} {LAYER} padding=0x2 bias=true padding_after=2x1" for op in ("conv2d", "conv_transpose2d")]
NEGATIVE = [
    f"{op} {LAYER} padding=1x-1 bias=true padding_after=2x-1" for op in ("conv2d", "conv_transpose2d")
]
GRID = '[[grid]]\nop = "conv2d"\nsize = 5\nkernel = 2\n'


@pytest.mark.parametrize(
    ("keys", "output"),
    [
        ("conv1d padding_after=2", [21, 32, 3, 0]),
        ("conv1d padding=1 padding_after=-1", [10, 21]),
        ("conv1d padding=-1 padding_after=1", [32, 3]),
        ("conv_transpose1d padding_after=2", [1, 12]),
        ("conv_transpose1d padding=-1 padding_after=1", [0, 1, 12, 23]),
    ],
)
def test_the_meaning(keys, output):
    operands = {"input": np.array([[[1.0, 2, 3]]]), "weight": np.array([[[1.0, 10]]])}
    case = parse_line(f"{keys} size=3 kernel=2 grads=none")
    assert Expected(Job(case, operands), "output").values.ravel().tolist() == output


def test_a_line_states_it_only_where_it_differs():
    plain = parse_line("conv2d size=5 kernel=3 padding=1x2")
    assert parse_line("conv2d padding_after=1x2 size=5 kernel=3 padding=1x2") == plain
    assert (plain.line, plain.features) == ("conv2d size=5 kernel=3 padding=1x2", set())
    assert [parse_line(line).line for line in UNEVEN + NEGATIVE] == UNEVEN + NEGATIVE
    assert parse_line("conv1d size=5 kernel=4 padding=same").flat()["padding_after_w"] == 2


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("conv2d size=5 kernel=3 padding=same padding_after=1", "needs the padding as numbers"),
        ("conv1d size=2 kernel=1 padding=-2 padding_after=3", "must leave some input"),
        ("conv_transpose1d size=2 kernel=1 padding=2 padding_after=-3", "must leave some output"),
    ],
)
def test_what_is_invalid(line, cause):
    with pytest.raises(sweep.BadInput, match=cause):
        parse_line(line)


@pytest.mark.parametrize(
    ("keys", "endings"),
    [
        ("padding = [0, 1]\npadding_after = 1", ["padding_after=1", "padding=1"]),
        ('padding = ["same", 0]\npadding_after_w = 1', ["padding_after=0x1"]),
        ("padding = 2\npadding_after_w = 0", ["padding=2 padding_after=2x0"]),
        ('padding = 1\nstride = "padding_after + 1"', ["stride=2 padding=1"]),
        ('padding = ["-1x0", -1]', ["padding=-1x0", "padding=-1"]),
        ('padding = "range(kernel - 3, 2)"', ["padding=-1", "", "padding=1"]),
        ('padding = "kernel - 3"\npadding_after = "padding"', ["padding=-1"]),
        (
            f'padding = ["same", 0]\npadding_after = 1\n{GRID}padding = "same"',
            ["padding_after=1", "padding=same"],
        ),
    ],
)
def test_in_a_grid(keys, endings):
    assert lines_of(GRID + keys) == [f"conv2d size=5 kernel=2 {ending}".strip() for ending in endings]


def test_a_table_and_a_descriptor_import_it(workdir):
    table = "size,kernel,padding,padding_after\n5,2,-1x0,\n5,2,1,2x0\n"
    endings = ["padding=-1x0", "padding=1 padding_after=2x0"]
    assert imported(table, "layers.csv")[0] == [f"conv2d size=5 kernel=2 {ending}" for ending in endings]
    assert imported("mb1ic1oc1ih8oh3kh1sh2")[0] == ["conv2d size=8 kernel=1 stride=2 padding=-1"]


def test_the_rule_for_a_bug_of_onednn_follows_the_padded_input():
    where = Expression(rules_for("cpu")[0].where, "a rule")
    layer = "conv2d in_channels=2 kernel=1 stride=2 input_layout=channels_last"
    sides = ["size=8", "size=7 padding_after=1", "size=10 padding=-1", "size=7", "size=6 padding=1"]
    assert [where.holds(parse_line(f"{layer} {one}").flat()) for one in sides] == [True] * 3 + [False] * 2


def test_neighbours_vary_it_only_for_a_case_that_has_it():
    assert not any(one.features for one in one_step_from(parse_line("conv2d size=5 kernel=3")))
    near = list(one_step_from(parse_line("conv1d size=5 kernel=3 padding_after=1")))
    assert {one.pads[0] for one in near} == {(0, 0), (0, 1), (0, 2), (1, 1)}


@pytest.fixture(scope="module")
def cpu():
    (device := Cpu("cpu", {})).open("cpu")
    return device


@settings(max_examples=200)
@given(valid_cases, st.lists(st.integers(-2, 3), min_size=6, max_size=6))
def test_pytorch_and_the_reference_agree(cpu, case, sides):
    case = replace(case, padding=tuple(sides[: case.rank]), padding_after=tuple(sides[-case.rank :]))
    assume(not why_invalid(case))
    job = make_job(replace(case, dtype="float64"))
    for device in (cpu, Decomposed(cpu, "decomposed")):
        assert case.features <= device.case_features
        answers = {name: one for _, some in device.replies([job]) for name, one in some.items()}
        assert answers["output"].kernel
        for tensor in case.tensors:
            np.testing.assert_array_equal(answers[tensor].values, Expected(job, tensor).values, strict=True)


@pytest.mark.slow
@needs("jax")
@needs("onnxruntime")
def test_the_devices_that_understand_it_pass(workdir):
    rows = run_on_integers(UNEVEN + NEGATIVE, ["cpu", "jax", "onnxruntime"], progress=False)
    passed = rows[rows.status == "exact"].groupby("device").size().to_dict()
    assert (passed, rows.failed.sum()) == ({"cpu": 16, "jax": 16, "onnxruntime": 2}, 0)
    assert list(rows[rows.case == UNEVEN[0]].iloc[0][["padding_after_h", "padding_after_w"]]) == [2, 1]
    keys = rows.drop(columns=["case", "case_id"]).to_csv(index=False)
    assert imported(keys, "keys.csv")[0] == UNEVEN + NEGATIVE


@pytest.mark.parametrize("line", NEGATIVE[1:])
def test_its_script_passes_on_pytorch(workdir, line):
    (spec,), trial = (
        parse_devices(["cpu"]),
        Trial(parse_line(line), "grad_input", Signature(Status.WRONG, "")),
    )
    info = DeviceInfo("cpu", "", {})
    Path("repro.py").write_text(
        write_script(Evidence(trial, "", Rule(())), spec, info, None, LaneSetup([], {})).text
    )
    code, output = run_script(Path("repro.py"), None)
    assert (code, output.partition("\n")[0]) == (0, "expected"), output
