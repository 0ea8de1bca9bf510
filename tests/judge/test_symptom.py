import numpy as np
import pytest

from sweep.judge.diff import Tolerance
from sweep.judge.mistakes import compute_with
from sweep.judge.operands import make_job
from sweep.judge.reference import Expected
from sweep.judge.symptom import diagnose
from sweep.model.dtypes import BFLOAT16, FLOAT16
from sweep.model.line import parse_line

KEYS = "batch=3 in_channels=4 out_channels=6 size=7 kernel=3 groups=2 bias=true"
PLAIN = f"conv2d {KEYS}"


def expect(line=PLAIN, tensor="output"):
    return Expected(make_job(parse_line(line)), tensor)


def symptom_of(values, expected):
    return diagnose(np.ascontiguousarray(values, np.float32), expected, Tolerance())


def given(expected, **changes):
    return compute_with(expected.job.case, expected.operands, expected.tensor, **changes)


@pytest.mark.parametrize(
    ("line", "tensor", "index", "words"),
    [
        (PLAIN, "output", np.s_[:, :, -1], "only the last row"),
        (PLAIN, "output", np.s_[0, :, :, :2], "only the first sample, the first 2 columns"),
        (PLAIN, "output", np.s_[:, 3:], "only one group (group 1 of 0 to 1)"),
        (PLAIN, "grad_input", np.s_[..., 1::2], "only columns 1, 3, ... 5"),
        (PLAIN, "grad_weight", np.s_[:, :, 1], "only kernel row 1"),
        (
            f"conv_transpose2d {KEYS} stride=2 output_padding=1",
            "output",
            np.s_[..., -1],
            "only the output-padding strip",
        ),
    ],
)
def test_where_the_errors_lie(line, tensor, index, words):
    expected = expect(line, tensor)
    values = expected.values.copy()
    values[index] += np.random.RandomState(0).randint(1, 9, values[index].shape)
    assert str(symptom_of(values, expected)) == words


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda e: given(e, weight=np.flip(e.operands["weight"], (2, 3))), "with the kernel flipped"),
        (lambda e: e.values.swapaxes(2, 3), "with height and width swapped"),
        (lambda e: e.values.transpose(0, 2, 3, 1).reshape(e.values.shape), "in NHWC order"),
        (lambda e: e.values / 4, "off by a constant factor of 0.25"),
        (lambda e: e.values + 1, "off by a constant +1"),
        (lambda e: given(e, bias=np.zeros(6)), "the bias is missing"),
        (lambda e: 0 * e.values, "zero"),
    ],
)
@pytest.mark.parametrize("fill", ["integers", "normal"])
def test_what_the_values_are_like(mistake, words, fill):
    expected = expect(f"{PLAIN} fill={fill}")
    assert str(symptom_of(mistake(expected), expected)).endswith(words)


@pytest.mark.parametrize(("narrow", "words"), [(FLOAT16, "TF32 or float16"), (BFLOAT16, "bfloat16")])
def test_narrow_arithmetic_is_named(narrow, words):
    expected = expect(f"{PLAIN} fill=normal")
    operands = {role: narrow.round(expected.operands[role].astype(float)) for role in ("input", "weight")}
    assert str(symptom_of(given(expected, **operands), expected)) == f"as if computed in {words}"


def test_right_values_have_no_symptom_and_noise_is_given_no_name():
    expected = expect()
    assert symptom_of(expected.values, expected) is None
    noise = 50 * np.random.RandomState(0).standard_normal(expected.values.shape)
    assert str(symptom_of(noise, expected)) == "450 of 450 elements wrong, in no particular place"


def test_the_map_marks_the_errors_and_shrinks_a_large_tensor():
    expected = expect("conv2d size=2x3 kernel=1")
    values = expected.values + np.array([[0, 0, 1], [0, 1, 0]])
    assert symptom_of(values, expected).picture.splitlines()[1:] == ["..X", ".X."]
    expected = expect("conv2d size=24x96 kernel=1")
    values = expected.values.copy()
    values[..., -1, -1] += 1
    heading, *rows = symptom_of(values, expected).picture.splitlines()
    assert "2x2 to a mark" in heading
    assert rows == ["." * 48] * 11 + ["." * 47 + "X"]
