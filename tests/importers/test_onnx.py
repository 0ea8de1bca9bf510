from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from sweep import BadInput
from sweep.cases.loading import import_source
from sweep.devices.pytorch.eager import functional
from sweep.model.line import parse_line
from tests.support import imported, needs

pytestmark = needs("onnxruntime")


def model_of(shape, *layers):
    """A chain of (op, weight, attributes)."""
    from onnx import TensorProto, helper, numpy_helper

    nodes, weights = [], []
    for n, (op, weight, attributes) in enumerate(layers):
        weights += [] if weight is None else [numpy_helper.from_array(np.float32(weight), f"w{n}")]
        names = [f"x{n}"] + [f"w{n}"] * (weight is not None)
        nodes.append(helper.make_node(op, names, [f"x{n + 1}"], f"layer{n}", **attributes))
    ends = [
        helper.make_tensor_value_info(f"x{n}", TensorProto.FLOAT, s)
        for n, s in ((0, shape), (len(layers), None))
    ]
    graph = helper.make_graph(nodes, "model", ends[:1], ends[1:], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=200)
@given(st.data())
def test_a_node_becomes_the_case_that_computes_the_same_or_is_skipped(tmp_path_factory, data):
    import onnxruntime

    def pair(low, high):
        return data.draw(st.lists(st.integers(low, high), min_size=2, max_size=2))

    op, rng = data.draw(st.sampled_from(["Conv", "ConvTranspose"])), np.random.default_rng(0)
    x, w = (
        rng.integers(1, 9, (1, 2, *pair(5, 8))),
        rng.integers(1, 9, (2, 1 if op == "Conv" else 3, *pair(1, 4))),
    )
    attributes = {"strides": pair(1, 2), "group": 2}
    way = data.draw(st.sampled_from(["pads", "even", "VALID", "SAME_UPPER", "SAME_LOWER", "output_shape"]))
    if way in ("pads", "even"):
        attributes["pads"] = 2 * pair(0, 2) if way == "even" else pair(0, 2) + pair(0, 2)
    elif way != "output_shape":
        attributes["auto_pad"] = way
    elif op == "ConvTranspose":
        spans = np.subtract(x.shape[2:], 1) * attributes["strides"] + w.shape[2:]
        attributes["output_shape"] = (spans - pair(0, 3)).tolist()
    model = model_of(x.shape, (op, w, attributes)).SerializeToString()
    try:
        (expected,) = onnxruntime.InferenceSession(model).run(None, {"x0": np.float32(x)})
    except Exception:
        return
    try:
        lines, _ = imported(model, str(tmp_path_factory.mktemp("onnx") / "model"))
    except BadInput as error:
        assert "negative padding" in str(error)  # noqa: PT017
        assert op == "ConvTranspose"
        return
    assert way.lower() in lines[0] or not way.startswith("SAME")
    operands = {"input": torch.tensor(np.float32(x)), "weight": torch.tensor(np.float32(w))}
    for case in map(parse_line, lines):
        assert np.array_equal(functional(case, operands), expected)


def test_shapes_are_inferred_without_the_external_weights(workdir):
    import onnx

    model = model_of(
        ["N", 3, "height", "width"],
        ("Conv", np.ones((64, 3, 3, 3)), {"pads": [1] * 4}),
        ("MaxPool", None, {"kernel_shape": [2, 2], "strides": [2, 2]}),
        ("ConvTranspose", np.ones((64, 8, 2, 2)), {"strides": [2, 2]}),
        ("Conv", np.ones((8, 8, 3, 3)), {"auto_pad": "SAME_UPPER", "strides": [2, 2]}),
    )
    onnx.save(model, "model.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    Path("weights").unlink()
    cases, _ = import_source("model.onnx", {"dim": ["N=4", "width=12", "16"]})
    assert [case.line for case in cases] == [
        "conv2d batch=4 in_channels=3 out_channels=64 size=16x12 kernel=3 padding=1",
        "conv_transpose2d batch=4 in_channels=64 out_channels=8 size=8x6 kernel=2 stride=2",
        "conv2d batch=4 in_channels=8 out_channels=8 size=16x12 kernel=3 stride=2 padding=same_upper",
    ]
    assert list(cases.values()) == ["layer0", "layer2", "layer3"]
    with pytest.raises(BadInput, match="fix it with --dim height=N --dim width=N"):
        import_source("model.onnx", {})
    with pytest.raises(BadInput, match="did you mean 'height'"):
        import_source("model.onnx", {"dim": ["hieght=3"]})


def test_a_broken_model_is_bad_input(workdir):
    whole = model_of([1, 1, 4, 4], ("Conv", np.ones((1, 1, 3, 3)), {})).SerializeToString()
    with pytest.raises(BadInput, match="no whole ONNX model"):
        imported(whole[:60], "model.onnx")


def test_shapes_left_from_before_the_inputs_were_made_dynamic_do_not_count(workdir):
    import onnx

    model = onnx.shape_inference.infer_shapes(
        model_of([1, 1, 20, 20], *[("Conv", np.ones((1, 1, 3, 3)), {})] * 2)
    )
    model.graph.input[0].type.tensor_type.shape.dim[3].dim_param = "width"
    assert imported(model.SerializeToString(), dim="width=9")[0][1] == "conv2d size=18x7 kernel=3"
