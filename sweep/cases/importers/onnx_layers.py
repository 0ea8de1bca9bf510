"""From a convolution in an ONNX graph to its case, with its quantization and the ops around it."""

from collections.abc import Mapping
from dataclasses import replace
from math import inf, prod
from typing import Any

from sweep.cases.importers.imported import Skip, about_a_slope, case_with_output, dtype_named, reach_of
from sweep.cases.importers.onnx_formulas import formula_after
from sweep.cases.importers.onnx_graph import (
    COMPILED,
    DEQUANTIZE,
    OPERANDS,
    QUANTIZE,
    Graph,
    attributes_of,
    input_of,
)
from sweep.model.case import Case
from sweep.model.dtypes import QUANTIZED_DTYPES
from sweep.model.errors import quote
from sweep.model.kinds import chain_of
from sweep.model.line import why_invalid

_DOMAINS = ("", "ai.onnx", "com.microsoft")
_STEPS = {
    "BatchNormalization": "batchnorm",
    "Add": "add",
    "Relu": "relu",
    "LeakyRelu": "leaky_relu",
    "Sigmoid": "sigmoid",
    "Swish": "silu",
    "Gelu": "gelu",
    "HardSwish": "hardswish",
}
_PAD_MODES = {b"constant": "pad", b"reflect": "reflect", b"edge": "replicate", b"wrap": "circular"}
_CLIPS = {(0, 6): "relu6", (0, inf): "relu"}
# Runtimes fuse these into a convolution too.
_OTHER_FUSED = {
    *("Celu", "Clip", "Div", "Elu", "HardSigmoid", "Mish", "Mul", "PRelu", "Selu", "Softplus", "Sub", "Tanh"),
    *("QLinearAdd", *_STEPS),
}


class UnknownShape(Skip):
    pass


class Layer:
    def __init__(self, graph: Graph, node: Any) -> None:
        self._graph, self.node = graph, node
        self._given = attributes_of(node)
        self.left_out: list[str] = []

    @property
    def name(self) -> str:
        """Its name in the PyTorch model, if it was exported from one: /a/a.0/b/Conv is a.0.b."""
        name, weight = self.node.name, input_of(self.node, 1)
        if weight.endswith(".weight") and (not name or name.startswith("node_")):
            return weight.removesuffix(".weight")
        path = name.split("/")[1:-1] if name.startswith("/") else []
        own = [
            one for one, inner in zip(path, [*path[1:], ""], strict=False) if not inner.startswith(f"{one}.")
        ]
        return ".".join(own) or name or str(self.node.output[0])

    @property
    def groups(self) -> int:
        return int(self._given.get("group", 1))

    @property
    def can_be_read(self) -> bool:
        node = self.node
        return node.op_type in OPERANDS and node.domain in _DOMAINS and not self._given.get("channels_last")

    def cases(self) -> tuple[Case, Case | None]:
        """As it is deployed, and a plainer form on which more can be checked, if it has one."""
        node, graph = self.node, self._graph
        if not self.can_be_read:
            is_rewritten = node.domain.startswith("com.m") or node.op_type == COMPILED
            cure = (
                "; if ONNX Runtime wrote it, give the model before its optimizations" if is_rewritten else ""
            )
            raise Skip(f"a case cannot hold {quote(f'{node.domain}.{node.op_type}'.lstrip('.'))}{cure}")
        x, w, bias = (input_of(node, place) for place in OPERANDS[node.op_type])
        if (x_shape := graph.shape(x)) is None or (w_shape := graph.shape(w)) is None:
            raise UnknownShape
        keys = self._quantization(x, w) or {"dtype": dtype_named(graph.dtype(w))}
        bare = self.convolution(x_shape, w_shape, bias=bool(bias), **keys)
        case = self._with_op_before(self._with_padding_mode(bare), x)
        steps, result = self._ops_after(case.is_quantized)
        case = replace(case, post=chain_of(steps))
        self.left_out += self._about_the_output(case, result)
        if case.is_quantized:  # it gets real-valued data only up to a curve
            return case, case.before_the_curve if case.is_curved else None
        return case, None if bare.features else bare

    def _quantization(self, x: str, w: str) -> dict[str, Any]:
        node, graph = self.node, self._graph
        if node.op_type == "QLinearConv":
            zero, scale, weights_zero = node.input[2], node.input[4], node.input[5]
        elif node.op_type == "ConvInteger":
            zero, scale, weights_zero = input_of(node, 2), "", input_of(node, 3)
        else:
            x = before.input[0] if (before := graph.maker(x, "Pad", "Relu")) else x
            of_x, of_w = graph.maker(x, DEQUANTIZE), graph.maker(w, DEQUANTIZE)
            if not (of_x and of_w):
                if of_x or of_w:
                    self.left_out.append("the quantization of only one operand")
                return {}
            (x, w), zero, scale = (of_x.input[0], of_w.input[0]), input_of(of_x, 2), of_w.input[1]
            weights_zero, axis = input_of(of_w, 2), attributes_of(of_w).get("axis", 1)
            is_askew = prod(graph.shape(scale) or ()) > 1 and axis != (node.op_type == "ConvTranspose")
            if is_askew:
                self.left_out.append("scales along another axis than the output channels")
        dtype = graph.dtype(x if graph.dtype(x) != "undefined" else zero)
        if dtype not in QUANTIZED_DTYPES:
            raise Skip(f"it is quantized to {dtype}, and a case to int8 or uint8")
        zero_point = graph.value(zero) if zero else [0]
        if zero_point is None:
            self.left_out.append("a zero point that is computed, for which 0 stands")
        if graph.dtype(w) != "int8":
            self.left_out.append(f"a weight in {graph.dtype(w)}, for which int8 stands")
        if weights_zero and any(graph.value(weights_zero) or ()):
            self.left_out.append("the weight's zero point")
        scales = "channel" if prod(graph.shape(scale) or ()) > 1 else "tensor"
        return {"dtype": dtype, "scales": scales, "zero_point": (zero_point or [0])[0]}

    def convolution(self, x: list[int], w: list[int], **keys: Any) -> Case:
        (batch, channels, *size), (first, second, *kernel), given = x, w, self._given
        rank, groups, transposed = len(size), self.groups, self.node.op_type == "ConvTranspose"
        if channels != (first if transposed else second * groups):
            raise ValueError
        stride, dilation = (tuple(given.get(name) or [1] * rank) for name in ("strides", "dilations"))
        axes = zip(size, reach_of(kernel, dilation), stride, strict=True)
        before, output = zip(
            *(_axis(given, place, rank, transposed, *axis) for place, axis in enumerate(axes)), strict=True
        )
        keys |= {
            "batch": batch,
            "in_channels": channels,
            "out_channels": second * groups if transposed else first,
        }
        keys |= {"size": tuple(size), "kernel": tuple(kernel), "stride": stride, "dilation": dilation}
        return case_with_output(transposed, before, output, groups=groups, **keys)

    def _with_padding_mode(self, case: Case) -> Case:
        mode = (self._given.get("auto_pad") or b"").decode().lower()
        if mode.startswith("same") and not self._given.get("output_shape"):
            automatic = replace(case, padding=mode, padding_after=None, output_padding=(0,) * case.rank)
            if not why_invalid(automatic) and not any(self._given.get("output_padding") or ()):
                return automatic
        if mode.startswith("same"):
            self.left_out.append("auto_pad beside output_shape or output_padding")
        return case

    def _with_op_before(self, case: Case, x: str) -> Case:
        graph = self._graph
        node = graph.maker(graph.before_rounding(x), "Pad", "Relu")
        if not node or node.output[0] in graph.taken:
            return case
        if node.op_type == "Relu":
            return replace(case, pre="relu")
        given = attributes_of(node)
        pads = given.get("pads") or graph.value(input_of(node, 1)) or []
        value = graph.value(node.input[2]) if input_of(node, 2) else [given.get("value", 0)]
        before, after = pads[: case.rank + 2], pads[case.rank + 2 :]
        step = _PAD_MODES.get(given.get("mode", b"constant"))
        if (
            step
            and (step != "pad" or value == [0])
            and not input_of(node, 3)
            and len(before) == len(after)
            and pads
            and not any([*before[:2], *after[:2], *sum(case.pads, ())])
        ):
            size = tuple(n - a - b for n, a, b in zip(case.size, before[2:], after[2:], strict=True))
            padded = replace(
                case, size=size, padding=tuple(before[2:]), padding_after=tuple(after[2:]), pre=step
            )
            if not why_invalid(padded):
                relu = graph.maker(graph.before_rounding(node.input[0]), "Relu")
                if relu and relu.output[0] not in graph.taken:
                    self.left_out.append("a Relu before its Pad")
                return padded
        self.left_out.append("a preceding Pad, which the size includes")
        return case

    def _about_the_output(self, case: Case, result: str) -> list[str]:
        graph = self._graph
        maker = graph.makers[result]
        if not case.is_quantized:
            return []
        if maker.op_type in (QUANTIZE, DEQUANTIZE):
            zero = input_of(maker, 2)
        elif maker.op_type in ("QLinearConv", "QLinearAdd"):
            zero = input_of(maker, 7)
        elif maker.op_type.startswith("QLinear"):
            zero = input_of(maker, 4)
        else:
            return ["an output that is not quantized"]
        if (dtype := graph.dtype(zero) if zero else "uint8") != case.dtype:
            return [f"an output in {dtype}"]
        zero_point = graph.value(zero) if zero else [0]
        return [] if zero_point == [case.zero_point] else ["the output's own zero point"]

    def _ops_after(self, is_quantized: bool) -> tuple[list[str], str]:
        """As far as each value has no other use, which a fusion needs. With the name of the last result."""
        graph, given = self._graph, self._given
        steps = ["add"] if self.node.op_type == "FusedConv" and input_of(self.node, 3) else []
        if activation := given.get("activation", b"").decode():
            parameters = tuple(given.get("activation_params", ()))
            step = (
                _CLIPS.get(parameters)
                if activation == "Clip"
                else self._activation(activation, *parameters[:1])
            )
            if step:
                steps.append(step)
            else:
                self.left_out.append(f"a following {activation}")
        name = self.node.output[0]
        while users := [] if name in graph.outputs else graph.users(name):
            only = users[0].op_type if len(users) == 1 else None
            if only == QUANTIZE and not is_quantized:
                break
            step, results = None, users[0].output[:1]
            if only not in (QUANTIZE, DEQUANTIZE, "Identity"):
                step, results = formula_after(graph, name) or (only and self._step_of(users[0]), results)
                if not step or step in steps:
                    break
                steps.append(step)
            graph.taken.update(results)
            name = results[-1]
        # Such as the Softplus and the Mul of a Mish.
        is_fusable = all(one.op_type in _OTHER_FUSED for one in users) and (
            len(users) == 1
            or any(one.op_type not in ("BatchNormalization", "Add", "QLinearAdd", "Relu") for one in users)
        )
        self.left_out += [f"a following {one.op_type}" for one in users if is_fusable]
        return steps, name

    def _step_of(self, node: Any) -> str | None:
        given, graph = attributes_of(node), self._graph
        if node.op_type == "Clip":
            limits = (
                (graph.value(name) or [None])[0]
                if (name := input_of(node, place))
                else given.get(key, default)
                for place, key, default in ((1, "min", -inf), (2, "max", inf))
            )
            return _CLIPS.get(tuple(limits))
        shapes = [graph.shape(name) for name in node.input]
        if node.op_type == "Add" and all(shapes) and shapes[0] != shapes[1]:
            self.left_out.append("the broadcasting in a following Add")
        if given.get("training_mode") or given.get("approximate", b"none") != b"none":
            return None
        return self._activation(node.op_type.removeprefix("QLinear"), given.get("alpha"))

    def _activation(self, op: str, alpha: float | None = None) -> str | None:
        if op == "LeakyRelu":
            self.left_out += about_a_slope(alpha)
        return None if op == "Swish" and alpha not in (None, 1) else _STEPS.get(op)


def _axis(
    given: Mapping[str, Any], place: int, rank: int, transposed: bool, size: int, reach: int, stride: int
) -> tuple[int, int]:
    """The leading padding and the output size."""
    mode, pads = given.get("auto_pad") or b"NOTSET", given.get("pads") or [0] * 2 * rank
    before, after = (pads[place], pads[place + rank]) if mode == b"NOTSET" else (0, 0)
    same = mode in (b"SAME_UPPER", b"SAME_LOWER")
    if transposed:
        span = (size - 1) * stride + reach + (given.get("output_padding") or [0] * rank)[place]
        if not same and not given.get("output_shape"):
            return before, span - before - after
        output = given["output_shape"][place - rank] if given.get("output_shape") else size * stride
        if output > span and not given.get("output_shape"):
            raise Skip("its auto_pad asks for negative padding, on which runtimes disagree")
        total = max(span - output, 0)
    elif same:
        output = -(-size // stride)
        total = max((output - 1) * stride + reach - size, 0)
    else:
        return before, (size + before + after - reach) // stride + 1
    return total // 2 if mode == b"SAME_UPPER" else total - total // 2, output
