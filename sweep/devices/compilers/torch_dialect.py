"""Calls as MLIR in the torch dialect: the ops that torch-mlir's importer makes of them."""

import re
from collections.abc import Sequence
from typing import Any

from sweep.devices.call import Call
from sweep.devices.compilers import Shipped
from sweep.model.keys import GRAPH_FEATURES
from sweep.model.steps import BATCHNORM_EPSILON, LEAKY_SLOPE, features_of_steps

# Each op with its further arguments. A text is the name of an operand, or else stands for itself.
ATEN_STEPS: dict[str, tuple[Any, ...]] = {
    "batchnorm": ("batch_norm", "gamma", "beta", "mean", "variance", False, 0.1, BATCHNORM_EPSILON, False),
    "add": ("add.Tensor", "addend", 1),
    "relu": ("relu",),
    "relu6": ("relu6",),
    "leaky_relu": ("leaky_relu", LEAKY_SLOPE),
    "sigmoid": ("sigmoid",),
    "silu": ("silu",),
    "gelu": ("gelu", "none"),
    "hardswish": ("hardswish",),
}
# The same for the ops that take the widths of a padding. {} stands for the number of axes.
ATEN_PADS: dict[str, tuple[Any, ...]] = {
    "pad": ("constant_pad_nd", 0),
    "reflect": ("reflection_pad{}d",),
    "replicate": ("replication_pad{}d",),
}


def torch_function(name: str, call: Call) -> str:
    kind = {"float32": "f32", "float64": "f64", "float16": "f16", "bfloat16": "bf16"}[call.dtype]
    lines: list[str] = []
    # Each value is a pair of its name and its type.
    Value = tuple[str, str]

    def tensor(shape: Sequence[int]) -> str:
        return f"!torch.vtensor<[{','.join(map(str, shape))}],{kind}>"

    def emit(op: str, operands: Sequence[Value], *types: str) -> list[Value]:
        results = [(f"%v{len(lines)}_{n}", type) for n, type in enumerate(types)]
        given = [", ".join(part) for part in zip(*operands, strict=True)]
        how = f"({given[1]})" if op == "prim.ListConstruct" else given[1]
        lines.append(
            f"{', '.join(n for n, _ in results)} = torch.{op} {given[0]} : {how} -> {', '.join(types)}"
        )
        return results

    def constant(value: str | float | Sequence[int] | None) -> Value:
        if isinstance(value, str):
            lines.append(f'%v{len(lines)} = torch.constant.str "{value}"')
            return f"%v{len(lines) - 1}", "!torch.str"
        if isinstance(value, Sequence):
            items = [constant(item) for item in value]
            return emit("prim.ListConstruct", items, f"!torch.list<{items[0][1].removeprefix('!torch.')}>")[0]
        type = "none" if value is None else value.__class__.__name__
        lines.append(f"%v{len(lines)} = torch.constant.{type} {'' if value is None else str(value).lower()}")
        return f"%v{len(lines) - 1}", f"!torch.{type}"

    shapes = {key: array.shape for key, array in call.operands.items()}
    values = {key: (f"%{key}", tensor(shape)) for key, shape in shapes.items()}
    # aten pads both sides alike, so PyTorch first pads the input for the rest.
    even = [0 if call.pre in ATEN_PADS else min(both) for both in zip(call.before, call.after, strict=True)]
    rest = [(0, 0), (0, 0), *((a - n, b - n) for a, b, n in zip(call.before, call.after, even, strict=True))]
    x, is_padded = values["x"], any(map(any, rest))
    x = emit("aten.relu", [x], x[1])[0] if call.pre == "relu" else x
    if is_padded:
        padded = tuple(n + sum(both) for n, both in zip(shapes["x"], rest, strict=True))
        sides = [side for both in reversed(rest[2:]) for side in both]
        op, *arguments = ATEN_PADS.get(call.pre, ATEN_PADS["pad"])
        (x,) = emit(f"aten.{op.format(len(even))}", [x, *map(constant, (sides, *arguments))], tensor(padded))
    numbers = call.stride, even, call.dilation, call.transposed, call.output_padding, call.groups
    geometry = [constant(one) for one in numbers]
    if call.tensor == "output":
        bias = values.get("b") or constant(None)
        (y,) = emit("aten.convolution", [x, values["w"], bias, *geometry], tensor(call.output_shape))
        for step in call.post:
            op, *arguments = ATEN_STEPS[step]
            (y,) = emit(f"aten.{op}", [y, *(values.get(one) or constant(one) for one in arguments)], y[1])
    else:
        mask = [call.tensor == one for one in ("grad_input", "grad_weight", "grad_bias")]
        types = x[1], values["w"][1], tensor(call.output_shape[1:2])
        operands = [values["gy"], x, values["w"], constant(shapes.get("b", [0])), *geometry, constant(mask)]
        wanted = [type if asked else "!torch.none" for type, asked in zip(types, mask, strict=True)]
        y = emit("aten.convolution_backward", operands, *wanted)[mask.index(True)]
        if is_padded and mask[0]:
            for axis, n in enumerate(shapes["x"]):
                cropped = tensor(shapes["x"][: axis + 1] + padded[axis + 1 :])
                (y,) = emit(
                    "aten.slice.Tensor",
                    [y, *map(constant, (axis, rest[axis][0], rest[axis][0] + n, 1))],
                    cropped,
                )
    head = f"func.func @{name}({', '.join(': '.join(value) for value in values.values())}) -> {y[1]} {{"
    return "\n  ".join([head, *lines, f"return {y[0]} : {y[1]}"]) + "\n}"


def torch_module(calls: list[Call]) -> str:
    return "\n".join(torch_function(f"call{number}", call) for number, call in enumerate(calls))


class FromTorchDialect(Shipped):
    takes_twins = True
    case_features = GRAPH_FEATURES | features_of_steps([*ATEN_PADS, *ATEN_STEPS])

    def limit(self, call: Call) -> str | None:
        if call.transposed and call.tensor != "output":
            return "torch-mlir lowers no gradient of a transposed op; see backward=decomposed"
        if call.pre not in ("none", "pad") and call.tensor != "output":
            return "torch-mlir lowers no gradient of a padding that repeats the input"
        if call.pre == "reflect" and len(call.stride) == 3:
            return "torch-mlir lowers no reflection of a volume"
        if call.transposed and call.before != call.after:
            return "aten crops both sides of a transposed op's output alike"
        return None

    def describe(self, error: Exception) -> str:
        """The first diagnostic leads, since the first line of a message tells one cause from another."""
        found = re.search(r"""error: (?:"-":\d+:\d+: )?(.+?)(?:: %|$)""", str(error), re.MULTILINE)
        return f"{type(error).__name__}: {found[1]}\n{error}" if found else super().describe(error)
