"""What is known of the values in an ONNX graph."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from math import prod
from typing import Any

import numpy as np

from sweep.cases.importers.imported import CONVOLUTION

# The places of the input, the weight and the bias.
OPERANDS = {"Conv": (0, 1, 2), "ConvTranspose": (0, 1, 2), "FusedConv": (0, 1, 2)}
OPERANDS |= {"QLinearConv": (0, 3, 8), "ConvInteger": (0, 1, 9)}
QUANTIZE, DEQUANTIZE = "QuantizeLinear", "DequantizeLinear"
# A part of a model that a runtime has compiled, whose convolutions cannot be seen.
COMPILED = "EPContext"
_LARGEST_VALUE = 4096


def attributes_of(node: Any) -> dict[str, Any]:
    from onnx.helper import get_attribute_value

    return {one.name: get_attribute_value(one) for one in node.attribute}


def input_of(node: Any, place: int) -> str:
    return str(node.input[place]) if place < len(node.input) else ""


def bodies_of(node: Any) -> list[Any]:
    return [body for one in node.attribute for body in ([one.g] if one.HasField("g") else one.graphs)]


def nodes_within(*nodes: Any) -> Iterator[Any]:
    """They themselves, and those in their bodies."""
    for node in nodes:
        yield node
        for body in bodies_of(node):
            yield from nodes_within(*body.node)


def names_read_by(node: Any) -> list[str]:
    return [name for one in nodes_within(node) for name in one.input if name]


def is_a_convolution(node: Any) -> bool:
    # PyTorch exports an op that ONNX lacks as ATen, with its name in an attribute.
    names = [node.op_type, *(str(one.s) for one in node.attribute if one.name == "operator")]
    return node.op_type == COMPILED or any(map(CONVOLUTION.search, names))


class Graph:
    def __init__(self, graph: Any, outer: "Graph | None" = None) -> None:
        self.nodes = graph.node
        self._kinds: dict[str, int] = dict(outer._kinds) if outer else {}
        self._shapes: dict[str, Any] = dict(outer._shapes) if outer else {}
        self._values: dict[str, Any] = dict(outer._values) if outer else {}
        self._types: dict[str, Any] = dict(outer._types) if outer else {}
        # A body's operands may have been dequantized outside it.
        inherited = outer.makers.items() if outer else ()
        self.makers: dict[str, Any] = {name: node for name, node in inherited if node.op_type == DEQUANTIZE}
        self.makers |= {name: node for node in graph.node for name in node.output}
        self._users: dict[str, list[Any]] = defaultdict(list)
        self.outputs = {value.name for value in graph.output}
        # The outputs of the ops that a case has taken in.
        self.taken: set[str] = set()
        for value in (*graph.value_info, *graph.output, *graph.input):
            kind = value.type.tensor_type
            self._kinds[value.name], self._types[value.name] = kind.elem_type, value.type
            if kind.HasField("shape") and all(
                d.HasField("dim_value") and d.dim_value >= 0 for d in kind.shape.dim
            ):
                self._shapes[value.name] = [dim.dim_value for dim in kind.shape.dim]
        constants = {one.name: one for one in graph.initializer}
        for node in graph.node:
            if node.op_type != "Shape":
                for name in names_read_by(node):
                    self._users[name].append(node)
            if node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t"):
                constants[node.output[0]] = node.attribute[0].t
        for name, tensor in constants.items():
            self._hold(name, tensor)

    def _hold(self, name: str, tensor: Any) -> None:
        from onnx.numpy_helper import to_array

        self._kinds[name], self._shapes[name] = tensor.data_type, list(tensor.dims)
        if prod(tensor.dims) <= _LARGEST_VALUE and tensor.data_location != tensor.EXTERNAL:
            with suppress(ValueError, TypeError, KeyError):
                self._values[name] = to_array(tensor).tolist()

    def shape(self, name: str) -> list[int] | None:
        return self._shapes.get(name)

    def type_of(self, name: str) -> Any:
        """As ONNX declares it, or None."""
        from onnx.helper import make_tensor_type_proto

        if name in self._shapes and self._kinds.get(name):
            return make_tensor_type_proto(self._kinds[name], self._shapes[name])
        return self._types.get(name)

    def dtype(self, name: str) -> str:
        from onnx import TensorProto

        return str(TensorProto.DataType.Name(self._kinds.get(name, 0))).lower()

    def value(self, name: str) -> list[Any] | None:
        """Flat. None where it is computed, or large."""
        if name not in self._values and (maker := self.maker(name, "Identity", "Cast")):
            return self.value(maker.input[0])
        return np.ravel(self._values[name]).tolist() if name in self._values else None

    def maker(self, name: str, *ops: str) -> Any:
        return node if (node := self.makers.get(name)) and node.op_type in ops else None

    def users(self, name: str) -> list[Any]:
        return self._users.get(name, [])

    def before_rounding(self, name: str) -> str:
        """The value that a QuantizeLinear, and perhaps a DequantizeLinear after it, made this one of."""
        stored = node.input[0] if (node := self.maker(name, DEQUANTIZE)) else name
        return str(node.input[0]) if (node := self.maker(stored, QUANTIZE)) else name

    def open_questions(self) -> tuple[list[str], list[str]]:
        """The names whose shapes, and those whose values, only a run of the model can tell."""
        shapes, values = [], []
        for node in (one for one in self.nodes if one.op_type in OPERANDS):
            shapes += [input_of(node, place) for place in OPERANDS[node.op_type][:2]]
            if pad := self.maker(self.before_rounding(input_of(node, 0)), "Pad"):
                values += pad.input[1:]
        for node in (one for one in self.nodes if bodies_of(one)):
            if any(map(is_a_convolution, nodes_within(node))):
                shapes += [name for name in names_read_by(node) if self._kinds.get(name)]
        return (
            [name for name in dict.fromkeys(shapes) if name and self.shape(name) is None],
            [name for name in dict.fromkeys(values) if name and self.value(name) is None],
        )

    def learn(self, shapes: Mapping[str, Any], values: Mapping[str, Any]) -> None:
        self._shapes |= shapes
        self._values |= values
