"""Calls as an ONNX model, in the form that exporters and quantizers give it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sweep.devices.call import Array, Call, dtype_of, middle_of, narrow
from sweep.model.keys import GRAPH_FEATURES
from sweep.model.steps import BATCHNORM_EPSILON, features_of_steps, needs_rounding_first

# Each gets the graph, the result so far, and the names of the further operands.
ONNX_STEPS: dict[str, Callable[[Any, str, dict[str, str]], str]] = {
    "batchnorm": lambda graph, y, more: graph.node(
        "BatchNormalization",
        y,
        more["gamma"],
        more["beta"],
        more["mean"],
        more["variance"],
        epsilon=BATCHNORM_EPSILON,
    ),
    "add": lambda graph, y, more: graph.node("Add", y, more["addend"]),
    "relu": lambda graph, y, more: graph.node("Relu", y),
    "relu6": lambda graph, y, more: graph.node("Clip", y, graph.real(0), graph.real(6)),
    "leaky_relu": lambda graph, y, more: graph.node("LeakyRelu", y),
    "sigmoid": lambda graph, y, more: graph.node("Sigmoid", y),
    "silu": lambda graph, y, more: graph.node("Mul", y, graph.node("Sigmoid", y)),
    "gelu": lambda graph, y, more: graph.node("Gelu", y),
    "hardswish": lambda graph, y, more: graph.node("HardSwish", y),
}
ONNX_PADS = {"pad": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}
ONNX_FEATURES = (
    GRAPH_FEATURES
    | features_of_steps([*ONNX_PADS, *ONNX_STEPS])
    | {"negative_padding", "quantized", "own_addend"}
)


def onnx_type(array: Array) -> int:
    from onnx import TensorProto

    name = dtype_of(array)
    return int(getattr(TensorProto, {"float32": "float", "float64": "double"}.get(name, name).upper()))


class OnnxGraph:
    """The names of a call's values end in its number, and its result is y with that number."""

    def __init__(self, weights: str, int8: str, shapes: str = "static") -> None:
        self.weights, self.int8, self.is_dynamic = weights, int8, shapes == "dynamic"
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.feed: dict[str, Array] = {}
        self.outputs: list[Any] = []
        self.opset = 22

    def model(self) -> Any:
        from onnx import helper

        def dimensions(name: str, shape: tuple[int, ...]) -> list[int | str]:
            is_free = self.is_dynamic and name.startswith("x")
            return [f"{name}_{axis}" if is_free and axis != 1 else n for axis, n in enumerate(shape)]

        inputs = [
            helper.make_tensor_value_info(n, onnx_type(one), dimensions(n, one.shape))
            for n, one in self.feed.items()
        ]
        graph = helper.make_graph(self.nodes, "convolutions", inputs, self.outputs, self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10)

    def add(self, call: Call, rounds_first: bool = False) -> None:
        """With `rounds_first`, a quantized sum is stored in 8 bits before its activations too."""
        from onnx import helper

        self.number = len(self.outputs)
        self.real_dtype = "float32" if call.is_quantized else call.dtype
        given: dict[str, str] = {}
        for name, array in call.operands.items():
            if name in ("x", "addend") or (name in ("w", "b") and self.weights == "input"):
                self.feed[given.setdefault(name, f"{name}{self.number}")] = array
            else:
                is_scalar = name in ("sx", "sw", "sy", "zy", "sa", "za") and array.size == 1
                given[name] = self.constant(array.reshape(()) if is_scalar else array)
        if call.is_quantized:
            self.quantized(call, given, rounds_first)
        else:
            x = self.before(call, given["x"])
            self.after(
                call, self.convolution(call, [x, *(given[name] for name in "wb" if name in given)]), given
            )
        self.nodes[-1].output[0] = y = f"y{self.number}"
        self.outputs.append(helper.make_tensor_value_info(y, onnx_type(call.operands["x"]), None))

    def constant(self, array: Array) -> str:
        from onnx import helper

        name = f"constant{len(self.constants)}_{self.number}"
        self.constants.append(helper.make_tensor(name, onnx_type(array), array.shape, array.tobytes(), True))
        return name

    def real(self, number: float) -> str:
        return self.constant(narrow(np.array(number), self.real_dtype))

    def node(self, op: str, *inputs: str, **attributes: Any) -> str:
        from onnx import helper

        name = f"{op}{len(self.nodes)}_{self.number}"
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def before(self, call: Call, x: str) -> str:
        if call.pre in ONNX_PADS:
            widths = self.constant(np.array([0, 0, *call.before, 0, 0, *call.after], np.int64))
            return self.node("Pad", x, widths, mode=ONNX_PADS[call.pre])
        return self.node("Relu", x) if call.pre == "relu" else x

    def convolution(self, call: Call, inputs: list[str], op: str = "Conv") -> str:
        given: dict[str, Any] = {"strides": call.stride, "dilations": call.dilation, "group": call.groups}
        if call.auto_pad:
            given["auto_pad"] = call.auto_pad.upper()
        elif call.pre not in ONNX_PADS:
            given["pads"] = call.before + call.after
        if call.transposed:
            op, given["output_padding"] = "ConvTranspose", call.output_padding
        return self.node(op, *inputs, **given)

    def after(self, call: Call, y: str, given: dict[str, str]) -> str:
        for name in call.post:
            y = ONNX_STEPS[name](self, y, given)
        return y

    def quantized(self, call: Call, given: dict[str, str], rounds_first: bool) -> None:
        # Gelu came with opset 20.
        self.opset, arrays = 20, call.operands
        of_x = given["sx"], self.constant(np.array(call.zero_point, call.dtype))
        of_w = given["sw"], self.constant(np.zeros(arrays["sw"].squeeze().shape, np.int8))
        of_y = of_sum = given["sy"], given["zy"]
        if needs_rounding_first(call.post):
            of_sum = given["sy"], self.constant(np.array(middle_of(call.dtype), call.dtype))
        x, bias = given["x"], [given["b"]] if "b" in given else []
        # In a model an input comes from a QuantizeLinear, without which OpenVINO keeps a signed one in float.
        if call.pre != "none" or self.int8 == "qdq":
            x = self.node("QuantizeLinear", self.before(call, self.node("DequantizeLinear", x, *of_x)), *of_x)
        if self.int8 == "qlinear":
            y = self.convolution(call, [x, *of_x, given["w"], *of_w, *of_sum, *bias], "QLinearConv")
            if not call.post:
                return
            y = self.node("DequantizeLinear", y, *of_sum)
        else:
            scale = (arrays["sx"] * arrays["sw"]).squeeze()
            of_b = self.constant(scale), self.constant(np.zeros(scale.shape, np.int32))
            real = [
                self.node("DequantizeLinear", x, *of_x),
                self.node("DequantizeLinear", given["w"], *of_w, axis=int(call.transposed)),
                *(self.node("DequantizeLinear", b, *of_b, axis=0) for b in bias),
            ]
            y = self.convolution(call, real)
            if call.post and (rounds_first or of_sum != of_y):
                y = self.node("DequantizeLinear", self.node("QuantizeLinear", y, *of_sum), *of_sum)
        if "addend" in given:
            of_addend = (given["sa"], given["za"]) if "sa" in given else of_y
            given["addend"] = self.node("DequantizeLinear", given["addend"], *of_addend)
        self.node("QuantizeLinear", self.after(call, y, given), *of_y)


def onnx_limit(call: Call, int8: str) -> str | None:
    if call.pre not in ONNX_PADS and min(call.before + call.after) < 0:
        return "ONNX has no negative pads"
    if call.is_quantized and call.transposed and int8 == "qlinear":
        return "ONNX has no transposed QLinearConv"
    if call.is_quantized and call.transposed and call.groups > 1 and call.operands["sw"].size > 1:
        return "ONNX cannot give each channel of a grouped transposed op its own scale"
    return None
