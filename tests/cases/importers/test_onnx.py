from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from sweep import BadInput
from sweep.cases.importers.recognise import import_file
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


def from_text(nodes, functions="", shape="1,1,16", **options):
    """The cases of a model with the input x and the weight w, and how many convolutions it has and skips."""
    import onnx.parser

    text = f"""<ir_version: 10, opset_import: ["": 18, "my": 1, "com.microsoft": 1]>
    g (float[{shape}] x, int64 any, bool flag) => (float[] y)
    <float[1,1,3] w = {{1, 2, 3}}, int64 three = {{3}}> {{ {nodes} }} {functions}"""
    onnx.save(onnx.parser.parse_model(text), "model.onnx")
    found = import_file(Path("model.onnx"), **options)
    lines = [case.line.removeprefix("conv1d ").replace(" kernel=3", "") for case in found.cases]
    return lines, found.counts()["problems"], found.counts()["skipped"]


def function(text, opset=18):
    return f'<domain: "my", opset_import: ["": {opset}, "my": 1]> {text}\n'


def test_functions_with_other_opsets_and_with_defaults(workdir):
    functions = function("Inner <s: ints = [2]> (x, w) => (y) { y = Conv <strides: ints = @s> (x, w) }", 17)
    functions += function("ConvBlock <t> (x, w) => (y) { y = my.Inner <s: ints = @t> (x, w) }", 13)
    nodes = """a = my.ConvBlock(x, w)
        y = If (flag) <then_branch = one () => (float[] b) { b = my.ConvBlock <t = [3]> (a, w) },
                       else_branch = other () => (float[] c) { c = my.Inner <s = [4]> (a, w) }>"""
    assert from_text(nodes, functions) == (["size=16 stride=2", "size=7 stride=3", "size=7 stride=4"], 3, 0)


def test_a_function_whose_ops_mean_something_else_in_the_models_opset_is_counted(workdir):
    old = function("Old (x, w) => (y) { a = Conv(x, w) y = Squeeze <axes = [0]> (a) }", 11)
    assert from_text("a = Conv(x, w) y = my.Old(a, w) z = my.Old(x, w)", old) == (["size=16"], 3, 2)


@pytest.mark.parametrize("declared", ["float[]", "float[1,1,16]"])
@pytest.mark.parametrize(
    ("count", "stride", "expected"),
    [
        ("three", 2, ([f"size={n} stride=2 padding=1" for n in (16, 8, 4)], 1, 0)),
        ("any", 1, (["size=16 padding=1"], 1, 0)),
        ("any", 2, ([], 1, 1)),
    ],
)
def test_a_loop_gives_the_shape_of_every_pass_or_is_skipped(workdir, declared, count, stride, expected):
    nodes = f"""y = Loop ({count}, flag, x)
    <body = body (int64 i, bool go, {declared} v) => (bool on, {declared} u) {{
        on = Identity(go)
        u = Conv <strides = [{stride}], pads = [1, 1]> (v, w)
    }}>"""
    assert from_text(nodes) == expected


def test_the_bodies_of_scan_and_sequence_map(workdir):
    body = "body = body (float[] v) => (float[] u) { u = Conv(v, w) }"
    assert from_text(f"y = Scan <num_scan_inputs = 1, {body}> (x)", shape="5,1,1,9") == (["size=9"], 1, 0)
    assert from_text(f"s = SequenceConstruct(x, x) y = SequenceMap <{body}> (s)") == (["size=16"], 1, 0)


def test_a_branch_does_not_keep_the_shapes_from_before_the_input_was_made_dynamic(workdir):
    branch = "() => (float[] {0}) <float[1,1,16] {0}0> {{ {0}0 = Neg(x) {0} = Conv({0}0, w) }}"
    nodes = f"y = If (flag) <then_branch = one {branch.format('a')}, else_branch = two {branch.format('b')}>"
    assert from_text(nodes, shape="1,1,n", dims=["9"]) == (["size=9"], 2, 0)


@pytest.mark.parametrize(
    "op",
    [
        *(f"com.microsoft.{name}" for name in ("NhwcConv", "NhwcFusedConv", "ConvTransposeWithDynamicPads")),
        "com.microsoft.QLinearConv <channels_last = 1>",
        "com.microsoft.EPContext",
        "DeformConv",
        "my.deform_conv2d",
        'my.ATen <operator = "_convolution">',
    ],
)
def test_every_other_convolution_is_counted(workdir, op):
    assert from_text(f"a = Conv(x, w) b = my.ConvertLayout(a) y = {op} (x, w)") == (["size=16"], 2, 1)
