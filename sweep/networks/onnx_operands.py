"""From a convolution in an ONNX graph, and the values around it, to its case and its operands."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from sweep.cases.importers.imported import dtype_named
from sweep.cases.importers.onnx_graph import DEQUANTIZE, OPERANDS, QUANTIZE, Graph, attributes_of, input_of
from sweep.cases.importers.onnx_layers import Layer
from sweep.judge.quantized import by_filter
from sweep.model.case import Case
from sweep.model.dtypes import QUANTIZED_DTYPES
from sweep.model.job import Array

_OF_QLINEAR = ("input", "input_scale", "input_zero", "weight", "weight_scale", "weight_zero")
_OF_QLINEAR_OUTPUT = ("output_scale", "output_zero_point", "stored_bias")


class RealLayer:
    """The bare convolution. It is an int8 case if its operands and its result are all quantized."""

    def __init__(self, graph: Graph, node: Any) -> None:
        self.layer, self._graph, self._node = Layer(graph, node), graph, node
        self._relu = False
        # The names of the values that it needs, by what they are to it.
        self.needs = {what: name for what, name in self._names().items() if name}

    def _names(self) -> dict[str, str]:
        node, graph = self._node, self._graph
        if node.op_type == "QLinearConv":
            return dict(zip((*_OF_QLINEAR, *_OF_QLINEAR_OUTPUT), node.input, strict=False))
        if node.op_type == "ConvInteger":
            return dict(zip(("input", "weight", "input_zero", "weight_zero"), node.input, strict=False))
        x, w, bias = (input_of(node, place) for place in OPERANDS[node.op_type])
        of_x, of_w, of_y = graph.maker(x, DEQUANTIZE), graph.maker(w, DEQUANTIZE), self._quantizer()
        if not (of_x and of_w and of_y and self._has_a_scale_for_each_filter(of_w)):
            return {"input": x, "weight": w, "bias": bias}
        stored = [input_of(one, place) for one in (of_x, of_w) for place in range(3)]
        return dict(zip((*_OF_QLINEAR, "bias"), (*stored, bias), strict=True)) | {
            "output_scale": of_y.input[1],
            "output_zero_point": input_of(of_y, 2),
        }

    def _quantizer(self) -> Any:
        users = self._graph.users(self._node.output[0])
        if self._node.op_type != "FusedConv" and [one.op_type for one in users] == ["Relu"]:
            users, self._relu = self._graph.users(users[0].output[0]), True
        return users[0] if users and {one.op_type for one in users} == {QUANTIZE} else None

    def _has_a_scale_for_each_filter(self, of_w: Any) -> bool:
        given, shape = attributes_of(of_w), self._graph.shape(of_w.input[1])
        is_transposed = self._node.op_type == "ConvTranspose"
        is_by_filter = given.get("axis", 1) == is_transposed and not (is_transposed and self.layer.groups > 1)
        return shape is not None and not given.get("block_size") and (shape in ([], [1]) or is_by_filter)

    def case_and_operands(self, values: Mapping[str, Array]) -> tuple[Case, dict[str, Array]]:
        given = {what: values[name] for what, name in self.needs.items()}
        x, w, has_bias = given["input"], given["weight"], bool({"bias", "stored_bias"} & given.keys())
        case = self.layer.convolution(list(x.shape), list(w.shape), bias=has_bias, grads="none")
        if x.dtype.kind == "f":
            return replace(case, dtype=dtype_named(x.dtype.name)), given

        def of_filters(what: str, default: float) -> Array:
            return np.broadcast_to(
                given.get(what, np.array(default)).astype(float).ravel(), case.out_channels
            )

        zero_point, w = (
            int(given.get("input_zero", np.array(0)).item()),
            w - by_filter(of_filters("weight_zero", 0), case),
        )
        scale, scales = given.get("input_scale", np.ones(())).item(), of_filters("weight_scale", 1)
        bias = {"bias": given["bias"] / (scale * scales)} if "bias" in given else {}
        bias = {"bias": given["stored_bias"]} if "stored_bias" in given else bias
        output_zero = given.get("output_zero_point", np.zeros((), np.uint8))
        fits = w.min() >= -128 and w.max() <= 127 and x.dtype == output_zero.dtype
        if not ("output_scale" in given and x.dtype.name in QUANTIZED_DTYPES and fits):
            real = {"input": (x - float(zero_point)) * scale, "weight": w * by_filter(scales, case)}
            real |= {role: one * scale * scales for role, one in bias.items()}
            return case, {role: one.astype(np.float32) for role, one in real.items()}
        keys: dict[str, Any] = {"scales": "channel" if given["weight_scale"].size > 1 else "tensor"}
        keys |= {"dtype": x.dtype.name, "zero_point": zero_point, "post": "relu" if self._relu else "none"}
        operands = {role: given[role].ravel() for role in ("input_scale", "weight_scale", "output_scale")}
        operands |= {role: np.rint(one) for role, one in bias.items()}
        return replace(case, **keys), operands | {
            "input": x,
            "weight": w,
            "output_zero_point": output_zero.ravel(),
        }

    @property
    def is_stored_in_integers(self) -> bool:
        makers = (self._graph.maker(input_of(self._node, place), DEQUANTIZE) for place in (0, 1))
        return self._node.op_type in ("QLinearConv", "ConvInteger") or all(makers)
