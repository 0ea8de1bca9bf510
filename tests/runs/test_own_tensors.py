from pathlib import Path

import numpy as np
import pytest
import torch

import sweep
from sweep import BadInput
from sweep.devices.spec import parse_devices
from sweep.judge.diff import Tolerance
from sweep.judge.own_tensors import expected_of
from sweep.judge.verdict import judge
from sweep.model.job import Computed, Job
from sweep.model.line import parse_line
from sweep.model.notes import in_words
from sweep.runs.one_case import with_tf32
from sweep.runs.own_tensors import read_data
from tests.stored_runs import invoke
from tests.support import cli

LINE = "conv2d batch=2 in_channels=3 out_channels=4 size={} kernel=3"


def tensors(height=7, width=8):
    rng = np.random.default_rng(0)
    x, w = np.float32(rng.normal(size=(2, 3, height, width))), np.float32(rng.normal(size=(4, 3, 3, 3)))
    return {"input": x, "weight": w, "output": torch.conv2d(torch.tensor(x), torch.tensor(w)).numpy()}


def read(line, **arrays):
    np.savez("data.npz", **arrays)
    return read_data(Path("data.npz"), line)


@pytest.mark.parametrize(
    ("width", "axes", "words"),
    [
        (8, (0, 2, 3, 1), "equal to the reference in NHWC order"),
        (8, (0, 1, 3, 2), "equal to the reference with height and width swapped"),
        (7, (0, 1, 3, 2), "equal to the reference with height and width swapped"),
    ],
)
def test_a_wrong_permute_is_named(workdir, width, axes, words):
    arrays = tensors(width=width)
    np.savez("data.npz", **arrays | {"output": arrays["output"].transpose(axes)})
    done = cli("case", LINE.format(f"7x{width}"), "--data", "data.npz", "-d", "file")
    assert done.returncode == 1
    assert words in done.stdout
    assert "cpu" not in done.stdout


def test_devices_run_on_the_tensors_and_the_printed_line_runs_again(workdir):
    arrays = tensors()
    narrow = [torch.tensor(arrays[name]).bfloat16().float() for name in ("input", "weight")]
    np.savez("data.npz", **arrays | {"output": torch.conv2d(*narrow).numpy()})
    done = cli("case", LINE.format("7x8"), "--data", "data.npz", "-d", "cpu", "--out", "run")
    assert "cpu: correct" in done.stdout
    assert "file: imprecise" in done.stdout
    assert "as if computed in bfloat16" in done.stdout
    (line,) = sweep.load("run").case.unique()
    assert read_data(Path("data.npz"), line).case.line == line
    again = cli("case", line)
    assert (again.returncode, "--data" in again.stderr) == (2, True)
    again = cli("run", "run", "--failed")
    assert (again.returncode, "output imprecise" in again.stdout) == (1, True)
    assert "did not show" not in cli("explain", "run").stdout


def test_the_id_follows_the_operands_and_not_the_results(workdir):
    arrays, line = tensors(), LINE.format("7x8")
    same = read(line, **arrays | {"output": 0 * arrays["output"]}).case
    assert read(line, **arrays).case.id == same.id != parse_line(f"{line} grads=none").id
    arrays["input"][0, 0, 0, 0] += 1
    assert read(line, **arrays).case.id != same.id


@pytest.mark.parametrize(
    ("line", "change", "message"),
    [
        ("", {}, "holds no case line"),
        (LINE.format(9), {}, r"input has shape \[2, 3, 7, 8\], and the case needs \[2, 3, 9, 9\]"),
        (LINE.format("8x7"), {}, "PyTorch's order of axes"),
        (LINE.format("7x8 bias=true"), {}, "holds no bias; add it, or write bias=false"),
        (LINE.format("7x8 fill=ones"), {}, "takes the place of fill and seed"),
        (
            LINE.format("7x8 grads=none fill=data seed=1"),
            {},
            "not the tensors that the line's seed stands for",
        ),
        (LINE.format("7x8"), {"grad_outputs": 1}, "call it grad_output"),
        (LINE.format("7x8"), {"bias": np.array([print], object)}, "a pickle, which sweep never opens"),
        (LINE.format("7x8"), {"bias": np.ones(4, complex)}, "save real numbers"),
        (
            LINE.format("7x8 dtype=float16"),
            {"bias": np.full(4, 1e5)},
            "100000, which the case's float16 cannot",
        ),
        (LINE.format("7x8"), {"stride": 2}, "'stride', which sweep would not apply"),
        (LINE.format("7x8"), {"w_zp": 2}, "'w_zp', which sweep would not apply"),
        (LINE.format("7x8"), {"addend": np.ones((2, 4, 5, 6))}, "write the line's post so that it does"),
        (LINE.format("7x8"), {"grad_weight": np.ones((4, 3, 3, 3))}, "save grad_output too"),
    ],
)
def test_bad_data_is_named_with_its_cure(workdir, line, change, message):
    with pytest.raises(BadInput, match=message):
        read(line, **tensors() | change)


@pytest.mark.parametrize("kind", ["flat", "cancelling", "subnormal", "huge spread", "NaN", "infinite bias"])
def test_real_data_raises_no_false_alarm(workdir, kind):
    rng = np.random.default_rng(1)
    shapes = {"input": (8, 2, 96, 96), "weight": (16, 2, 1, 1), "bias": (16,), "grad_output": (8, 16, 96, 96)}
    arrays = {role: np.float32(rng.normal(size=shape)) for role, shape in shapes.items()}
    x, gy = arrays["input"], arrays["grad_output"]
    if kind == "flat":
        x[:], gy[:] = 0.1, 1 / 3
    elif kind == "cancelling":
        gy -= gy.mean((0, 2, 3), keepdims=True)
    elif kind == "subnormal":
        gy *= np.float32(1e-39)
    elif kind == "huge spread":
        x *= np.float32(10.0 ** rng.integers(-12, 12, x.shape))
    else:
        arrays["input" if kind == "NaN" else "bias"].flat[0] = np.nan if kind == "NaN" else np.inf
    own = read("conv2d batch=8 in_channels=2 out_channels=16 size=96 kernel=1", **arrays)

    # The least accurate of correct kernels: one term after another, with subnormals flushed.
    gy = np.where(abs(gy) < np.finfo("f4").tiny, 0, gy)
    terms = np.moveaxis(gy[:, :, None] * x[:, None], 0, 2).reshape(16, 2, -1)
    results = {
        "output": torch.conv2d(*(torch.tensor(arrays[role]) for role in ("input", "weight", "bias"))).numpy(),
        "grad_weight": terms.cumsum(-1)[..., -1:, None],
        "grad_bias": gy.swapaxes(0, 1).reshape(16, -1).cumsum(-1)[:, -1],
    }
    for name, values in results.items():
        verdict = judge(
            Computed(values, "float32"), expected_of(Job(own.case, own.operands), name), Tolerance()
        )
        assert verdict.status.value in ("exact", "close"), (name, in_words(verdict.notes))


def test_cuda_is_also_tried_with_tf32():
    def labels(devices, line="conv2d size=4 kernel=3"):
        return [spec.label for spec in with_tf32(parse_devices([devices]), parse_line(line))]

    assert labels("cuda:1,name=gpu,cpu") == ["gpu", "cuda:1,tf32=on", "cpu"]
    assert labels("cuda,cuda,tf32=on") == ["cuda", "cuda,tf32=on"]
    assert labels("cuda", "conv2d size=4 kernel=3 dtype=float16") == ["cuda"]


def verdict_on(arrays, line, tensor, values):
    own = read(line, **arrays)
    return judge(
        Computed(values, own.case.dtype), expected_of(Job(own.case, own.operands), tensor), Tolerance()
    )


@pytest.mark.parametrize(("role", "clean"), [("weight", np.s_[:, 1]), ("input", np.s_[1])])
@pytest.mark.parametrize("factor", [1e5, 1e36])
def test_one_large_filter_or_sample_does_not_widen_the_others_bounds(workdir, role, clean, factor):
    arrays = tensors()
    arrays[role][0] *= factor
    output = torch.conv2d(torch.tensor(arrays["input"]), torch.tensor(arrays["weight"])).numpy()
    assert verdict_on(arrays, LINE.format("7x8"), "output", output).status.value in ("exact", "close")
    output[clean][..., -1] += 1
    assert verdict_on(arrays, LINE.format("7x8"), "output", output).status.value == "wrong"


def test_an_error_beside_one_huge_value_is_no_sure_pass(workdir):
    arrays = tensors()
    arrays["input"][:, :, 0, 0] = 1e6
    output = torch.conv2d(torch.tensor(arrays["input"]), torch.tensor(arrays["weight"])).numpy()
    assert not verdict_on(arrays, LINE.format("7x8"), "output", output).weak
    output[..., -1] += 1
    assert verdict_on(arrays, LINE.format("7x8"), "output", output).weak


@pytest.mark.parametrize("factor", [0, -1])
def test_a_blank_or_negated_channel_is_wrong_under_a_bound_of_any_width(workdir, factor):
    rng = np.random.default_rng(0)
    x, w = (torch.tensor(rng.normal(size=shape)).bfloat16() for shape in ((1, 64, 9, 9), (4, 64, 3, 3)))
    output = torch.conv2d(x.double(), w.double()).bfloat16().float().numpy()
    output[:, 1] *= factor
    line = "conv2d in_channels=64 out_channels=4 size=9 kernel=3 dtype=bfloat16"
    verdict = verdict_on({"input": x.float(), "weight": w.float()}, line, "output", output)
    assert (verdict.status.value, "lost the leading digits" in in_words(verdict.notes)) == ("wrong", True)


@pytest.mark.parametrize(
    ("values", "output", "conclusion"),
    [
        ([200, 200, -200, 0], [np.inf, 0], "a bug: no rounding explains output; overflow of a partial sum"),
        ([200, 200, 200, -200], [np.inf, 40000], "an overflow of this layer, and no bug of the device"),
        ([200, 200, 200, -200], [65504, np.nan], "an overflow of this layer"),
        ([200, 200, 200, -200], [np.inf, 1], "a bug"),
        ([100, 50, 50, 0], [np.inf, 20000], "a bug"),
        ([np.nan, 1, 1, 1], [np.nan, np.nan], "a NaN or an infinity spread in output"),
    ],
)
def test_what_is_not_rounding_is_not_called_so(workdir, values, output, conclusion):
    x, w = np.float16([[values]]), np.full((1, 1, 3), 200, np.float16)
    np.savez("data.npz", input=x, weight=w, output=np.float16([[output]]))
    said = invoke("case", "conv1d size=4 kernel=3", "--data", "data.npz", "-d", "file").stdout
    assert f"\nfile: {conclusion}" in said


def quantized(weight, **more):
    x, one = np.arange(11, 20, dtype="uint8").reshape(1, 1, 3, 3), np.ones(1, "float32")
    scales = dict.fromkeys(("input_scale", "weight_scale", "output_scale"), one)
    weight = np.reshape(weight, (2, 1, 1, 1))
    arrays = {"input": x, "weight": weight, "output_zero_point": np.zeros(1, "uint8"), **scales, **more}
    return read("conv2d out_channels=2 size=3 kernel=1", **arrays)


def test_zero_points_in_the_file_are_applied(workdir):
    own = quantized(np.uint8([130, 3]), weight_zero_point=np.uint8([128, 5]), input_zero_point=np.uint8(10))
    assert (own.operands["weight"].ravel().tolist(), own.case.zero_point, own.notes) == ([2, -2], 10, [])


@pytest.mark.parametrize(
    ("weight", "more", "message"),
    [
        (np.uint8([200, 1]), {}, "weight holds 200, which the case's int8 cannot hold"),
        (np.uint8([255, 1]), {"weight_zero_point": 100}, "weight holds 155"),
        ([0.5, 1], {}, "weight holds 0.5"),
        ([1, 1], {"bias": [0.25, 1]}, "whole steps"),
        ([1, 1], {"output_zero_point": -3}, "output_zero_point holds -3"),
        ([1, 1], {"input_zero_point": [3, 4]}, "save one number"),
    ],
)
def test_an_integer_operand_is_never_altered(workdir, weight, more, message):
    with pytest.raises(BadInput, match=message):
        quantized(weight, **more)
