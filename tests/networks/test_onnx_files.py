import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import sweep
from tests.support import cli, needs

pytestmark = needs("onnxruntime")

RANDOM = np.random.default_rng(0)
AFTER_A_RELU = """
def conv2d(x, w, b, *rest):
    if x.shape[1] > 2 and (x == 0).float().mean() > 0.3:
        x = torch.cat([x[:, :-1], x[:, -1:] * 0], 1)
    return F.conv2d(x, w, b, *rest)
"""


def save(nodes, weights, shape=(1, 3, 12, 12), name="model.onnx"):
    """The nodes are (op, inputs, output, attributes), and the last gives the model's output."""
    import onnx
    from onnx import TensorProto, helper, numpy_helper

    made = [
        helper.make_node(op, inputs.split(), [output], output, **more) for op, inputs, output, more in nodes
    ]
    ends = [
        helper.make_tensor_value_info(end, TensorProto.FLOAT, dims)
        for end, dims in (("x", shape), (nodes[-1][2], None))
    ]
    stored = [numpy_helper.from_array(np.asarray(one), key) for key, one in weights.items()]
    graph = helper.make_graph(made, "model", ends[:1], ends[1:], stored)
    opsets = [helper.make_opsetid("", 19), helper.make_opsetid("com.microsoft", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=9), name)
    return name


def weight(*shape, scale=0.2):
    return np.float32(scale * RANDOM.standard_normal(shape))


def two_layers(shape=(1, 3, 12, 12), scale=0.2):
    nodes = [("Conv", "x a", "stem", {}), ("Relu", "stem", "relu", {}), ("Conv", "relu b", "head", {})]
    return save(nodes, {"a": weight(8, 3, 3, 3), "b": weight(4, 8, 3, 3, scale=scale)}, shape)


def verdict(done):
    return next(line for line in done.stdout.splitlines() if line.startswith(("PASSED", "FAILED", "INCOMP")))


def test_a_fault_that_needs_real_activations_is_named_explained_and_kept_out_of_the_run(workdir, kernel):
    done = cli("run", two_layers(), "-d", f"onnxruntime,{kernel(AFTER_A_RELU)}", "--out", "run")
    assert done.returncode == 1
    assert "kernel.py fails in 1 layer, from head on: a bug" in verdict(done)
    assert "a made-up input" in done.stdout
    rows = sweep.load("run").set_index(["layers", "device"]).relative_error
    assert rows["stem", "kernel.py"] < 1e-6 < 0.05 < rows["head", "kernel.py"]
    assert {path.suffix for path in Path("run").iterdir()} <= {".json", ".csv", ".parquet", ".arrow"}

    said = cli("explain", "run", "--budget", 5).stdout
    assert "smallest  conv2d in_channels=3 size=1 kernel=1" in said
    assert "a slice of your own tensors" in said
    (script,) = Path("run/repro").glob("*.py")
    assert "BUG" in subprocess.run([sys.executable, script], capture_output=True, text=True).stderr
    line = said.partition("smallest  ")[2].partition("\n")[0]
    assert cli("case", line, "--data", script.with_suffix(".npz"), "-d", "kernel.py").returncode == 1

    kernel("conv2d = F.conv2d")
    assert cli("run", "run", "--failed").returncode == 0
    two_layers()
    assert "have changed since the run" in cli("explain", "run").stderr


def test_it_takes_the_users_input_and_asks_what_half_would_do(workdir):
    np.savez("x.npz", x=np.full((1, 3, 9, 9), 50.0))
    model = two_layers(("n", 3, "h", "w"), scale=2000)
    assert sweep.compare(model, "x.npz", "onnxruntime", progress=False)
    result = sweep.compare(model, "x.npz", "cpu", set={"dtype": "float16"}, progress=False)
    assert not result
    assert "from head on: an overflow of float16, which is no bug" in str(result)
    assert "your input" in str(result)
    assert list(result.rows.size_h) == [9, 7]
    assert 1e-5 < result.rows.relative_error[0] < 1e-3


def test_an_input_of_the_wrong_shape_gets_one_message(workdir):
    np.savez("x.npz", x=np.ones((1, 12, 12, 3)))
    done = cli("run", two_layers(), "--input", "x.npz", "-d", "onnxruntime")
    assert (done.returncode, done.stdout, done.stderr.count("error:")) == (2, "", 1)
    assert "[1, 12, 12, 3]" in done.stderr


def test_without_its_weights_a_model_is_checked_on_its_shapes_and_the_verdict_says_so(workdir):
    import onnx

    model = onnx.load(two_layers())
    onnx.save(model, "model.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    assert set(sweep.run("model.onnx", "onnxruntime", progress=False).fill) == {"data"}
    Path("weights").unlink()
    done = cli("run", "model.onnx", "-d", "onnxruntime")
    assert done.returncode == 0
    assert "only on made-up weights and data, as the files of its weights are not beside it" in verdict(done)


@pytest.mark.slow
@needs("tvm")
def test_a_front_end_that_misreads_the_file_fails(workdir):
    nodes = [("ConvTranspose", "x a", "up", {"strides": [2, 2], "output_shape": [12, 10]})]
    done = cli("run", save(nodes, {"a": weight(3, 2, 3, 3)}, (1, 3, 5, 4)), "-d", "onnxruntime,tvm")
    assert done.returncode == 1
    assert "tvm fails in 1 layer, from up on" in verdict(done)
    assert "shape [1, 2, 11, 9], expected [1, 2, 12, 10]" in done.stdout


@needs("cv2")
def test_a_model_that_a_device_cannot_load_is_never_a_pass(workdir):
    nodes = [("Conv", "x a", "stem", {}), ("Inverse", "stem", "y", {"domain": "com.microsoft"})]
    done = cli("run", save(nodes, {"a": weight(2, 3, 3, 3)}), "-d", "onnxruntime,opencv")
    assert done.returncode == 3
    assert verdict(done).startswith("INCOMPLETE: opencv cannot run the model")


@needs("openvino")
def test_a_narrow_default_passes_with_what_pinning_leaves(workdir):
    from openvino import Core

    result = sweep.compare(two_layers(), devices="openvino", progress=False)
    assert result.passed
    errors = result.rows.groupby("device").relative_error.max()
    if Core().get_property("CPU", "INFERENCE_PRECISION_HINT").get_type_name() == "f32":
        assert list(errors.index) == ["openvino"]
        return
    assert errors["openvino,precision=pinned"] < 1e-5 < 1e-3 < errors["openvino"]
    assert "by default, which moves the outputs by" in str(result).splitlines()[1]
    assert "INFERENCE_PRECISION_HINT" in str(result)


def quantized(weights, bias):
    stored = {"sx": np.float32(0.02), "zx": np.uint8(128), "w": np.int8(weights), "sw": np.float32(0.01)}
    stored |= {"zw": np.int8(0), "sy": np.float32(2), "zy": np.uint8(100), "b": np.int32(bias)}
    nodes = [
        ("QuantizeLinear", "x sx zx", "q", {}),
        ("QLinearConv", "q sx zx w sw zw sy zy b", "stem", {}),
        ("DequantizeLinear", "stem sy zy", "y", {}),
    ]
    return save(nodes, stored, (1, 32, 8, 8))


@needs("openvino")
@pytest.mark.skipif("x86" not in platform.machine(), reason="only x86 saturates")
def test_saturation_fails_only_where_it_ruins_a_layer(workdir):
    signs = np.repeat(RANDOM.choice([-1, 1], (16, 16, 3, 3)), 2, axis=1)
    for largest, passes in ((127, False), (63, True)):
        result = sweep.compare(
            quantized(largest * signs, [0] * 16), devices="openvino,isa=avx2", progress=False
        )
        assert (result.passed, "from stem on: int8 saturation" in str(result)) == (passes, not passes)


def test_a_bias_that_overflows_its_sum_is_named(workdir):
    model = quantized(np.full((2, 32, 3, 3), -60), [0, 1000 - 2**31])
    result = sweep.compare(model, devices="onnxruntime", progress=False)
    assert "from stem on: an overflow of a 32-bit sum" in str(result)
    assert "the bias of channel 1" in str(result)
