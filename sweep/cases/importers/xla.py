"""The convolutions in HLO and StableHLO text, which is parsed and never compiled."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from sweep.cases.importers.imported import Imported, Skip, case_with_output, dtype_named, reach_of
from sweep.model.case import Case
from sweep.model.files import open_text
from sweep.model.kinds import Shape

_TYPE = r"([a-z]\w*)\[([^]\n]*)\](?:\{([0-9,]*)[^}\n]*\})?"
_DEFINITION = re.compile(rf"%?([\w.-]+) = \(?{_TYPE}")
_CALL = re.compile(r"\b(convolution|custom-call)\(((?:[^()]|\([^()]*\))*)\)")
_OPERAND = re.compile(rf"{_TYPE}(?:\s+%?[\w.-]+)?|%?([\w.-]+)")
_MLIR_OP = re.compile(r"hlo\.convolution\b")
_MLIR_TYPES = re.compile(r":\s*\(\s*tensor<([^>]*)>+,\s*tensor<([^>]*)>+\s*\)\s*->")
_MLIR_LABELS = re.compile(r"\[([bf0-9,\s]+)\]\s*x\s*\[([io0-9,\s]+)\]")
_LONGEST_OP = 4000


class Typed(NamedTuple):
    dtype: str
    shape: str
    # The axes from the fastest to the slowest, where they are given.
    order: str = ""


@dataclass(frozen=True)
class Convolution:
    x: Typed
    w: Typed
    # A letter or digit for each axis, as in b01f and 01io.
    x_labels: str
    w_labels: str
    # Under HLO's names. `pad` has two numbers for each axis.
    numbers: Mapping[str, Shape]
    keys: Mapping[str, Any]


def read_programs(path: Path, imported: Imported) -> None:
    with open_text(path) as file:
        text = file.read()
    for kind, reader in (("HLO", _in_hlo), ("StableHLO", _in_stablehlo)):
        for line, layer, op in reader(text, imported):
            try:
                found: Case | Skip = op if isinstance(op, Skip) else _case(op)
            except Skip as skip:
                found = skip
            except (ValueError, KeyError, ZeroDivisionError):
                found = Skip("its window or its labels do not fit its operands")
            imported.add(kind, f"line {line}", found, layer)


def _integers(text: str) -> Shape:
    return tuple(map(int, re.findall("-?[0-9]{1,18}", text)))


def _statements(text: str) -> Iterator[tuple[int, str]]:
    """A line that ends in a comma or an open bracket goes on, and so does one before a call."""
    number = 1
    for statement in re.split(r"(?<![,(\s])[ \t]*\n(?!\s*(?:custom-call|convolution)\()", text):
        yield number, statement
        number += statement.count("\n") + 1


def _in_hlo(text: str, imported: Imported) -> Iterator[tuple[int, str, Convolution | Skip]]:
    types: dict[str, Typed] = {}
    for line, statement in _statements(text) if "dim_labels=" in text else ():
        if defined := _DEFINITION.search(statement, 0, _LONGEST_OP):
            types[defined[1]] = Typed(*defined.groups("")[1:])
        if "dim_labels=" not in statement or not (call := _CALL.search(statement, 0, _LONGEST_OP)):
            continue
        named = re.search(r'op_name="([^"]*)"', statement)
        layer = named[1] if named else defined[1] if defined else ""
        operands = [Typed(*one[:3]) if one[0] else types.get(one[3]) for one in _OPERAND.findall(call[2])]
        result = next(
            map(Typed._make, re.findall(_TYPE, statement[: call.start()].rpartition(" = ")[2])), None
        )
        labels = re.search(r"dim_labels=(\w+)_(\w+)->", statement)
        # cuDNN's calls have the window of the forward op, whose operand a gradient takes the place of.
        x, w, *more = *operands, None, None
        keys: dict[str, Any] = {}
        if "BackwardInput" in statement:
            x, keys = result, {"grads": "input"}
        elif "BackwardFilter" in statement:
            w, keys = result, {"grads": "weight"}
        elif "BiasActivation" in statement:
            keys = _fused_by_cudnn(statement, more[1] is not None, imported)
        window = dict(re.findall(r"(\w+)=([-0-9_x]+)", statement[call.end() :]))
        if x and w and labels:
            imported.leave_out(_left_out(x, result, "1" in window.get("rhs_reversal", "")))
            yield (
                line,
                layer,
                Convolution(x, w, labels[1], labels[2], {n: _integers(v) for n, v in window.items()}, keys),
            )
        else:
            yield line, layer, Skip("the text lacks its operands' shapes")


def _left_out(x: Typed, result: Typed | None, is_reversed: bool) -> list[str]:
    other_type = [f"an output in {result.dtype[:20]}"] if result and result.dtype != x.dtype else []
    return other_type + ["the reversal of the kernel"] * is_reversed


def _fused_by_cudnn(statement: str, has_side_input: bool, imported: Imported) -> dict[str, Any]:
    written = re.search(r"activation_mode[\\\":\s]*(\w+)", statement)
    mode = written[1] if written else "kNone"
    activations = {
        "kNone": [],
        "0": [],
        "kRelu": ["relu"],
        "2": ["relu"],
        "kRelu6": ["relu6"],
        "3": ["relu6"],
    }
    imported.leave_out([f"the activation {mode[:20]}"] * (mode not in activations))
    return {"bias": True, "post": "+".join(["add"] * has_side_input + activations.get(mode, [])) or "none"}


def _in_stablehlo(text: str, imported: Imported) -> Iterator[tuple[int, str, Convolution | Skip]]:
    names = {"stride": "window_strides|stride", "pad": "padding|pad"}
    names |= {name: f"{name}|{name[:-1]}ion" for name in ("lhs_dilate", "rhs_dilate")}
    names |= {name: name for name in ("feature_group_count", "batch_group_count")}
    line, last = 1, 0
    for op in _MLIR_OP.finditer(text):
        line, last = line + text.count("\n", last, op.start()), op.start()
        rest = _MLIR_OP.split(text[op.end() : op.end() + _LONGEST_OP])[0]
        types, labels = _MLIR_TYPES.search(rest), _MLIR_LABELS.search(rest)
        if not (types and labels):
            yield line, "", Skip("it is cut short, or its axes have no labels")
            continue
        x, w = (
            Typed(*re.sub(r"^((?:[0-9?]+x)*)", r"\1 ", one).split(" ", 1)[::-1]) for one in types.groups()
        )
        value = r"\s*=\s*(?:dense<|array<i64:)?([-0-9\[\],\s]+)"
        found = {
            name: re.search(rf"\b(?:{written}){value}", rest[: types.start()])
            for name, written in names.items()
        }
        numbers = {name: _integers(one[1]) for name, one in found.items() if one}
        result = re.match(r"\s*tensor<(?:[0-9?]+x)*(\w+)", rest[types.end() :])
        is_reversed = re.search(r"revers\w+ = [^=]*?true", rest[: types.start()])
        imported.leave_out(_left_out(x, result and Typed(result[1], ""), bool(is_reversed)))
        x_labels, w_labels = (re.sub(r"\W", "", one) for one in labels.groups())
        yield line, "", Convolution(x, w, x_labels, w_labels, numbers, {})


def _layout(typed: Typed, labels: str, channels: str) -> str:
    order: Sequence[int] = _integers(typed.order) or range(len(labels))[::-1]
    fastest, slowest = labels[order[0]], labels[order[-1]]
    return "channels_last" if (fastest, slowest) == tuple(channels) else "contiguous"


def _case(op: Convolution) -> Case:
    if re.search("[?<]", op.x.shape + op.w.shape):
        raise Skip("its shape is dynamic")
    x = dict(zip(op.x_labels, _integers(op.x.shape), strict=True))
    w = dict(zip(op.w_labels, _integers(op.w.shape), strict=True))
    axes = sorted(x.keys() - {"b", "f"})

    def numbers(name: str, default: int, count: int = len(axes)) -> Shape:
        given = op.numbers.get(name) or (default,)
        return given * count if len(given) == 1 else given

    if not 1 <= len(axes) <= 3:
        raise Skip("a case has 1 to 3 axes")
    stride, spread, pads = numbers("stride", 1), numbers("lhs_dilate", 1), numbers("pad", 0, 2 * len(axes))
    if (transposed := max(spread) > 1) and max(stride) > 1:
        raise Skip("it has both a stride and a dilated input")
    (by_feature,), (by_batch,) = (numbers(f"{name}_group_count", 1, 1) for name in ("feature", "batch"))
    size, kernel = (tuple(one[axis] for axis in axes) for one in (x, w))
    reach = reach_of(kernel, dilation := numbers("rhs_dilate", 1))
    each = zip(size, spread, pads[::2], pads[1::2], reach, stride, strict=True)
    output = tuple(((n - 1) * gap + 1 + low + high - e) // s + 1 for n, gap, low, high, e, s in each)
    before = tuple(e - 1 - low if transposed else low for e, low in zip(reach, pads[::2], strict=True))
    if x["f"] != w["i"] * by_feature or x["b"] % by_batch:
        raise ValueError
    return case_with_output(
        transposed,
        before,
        output,
        # Groups of samples compute what groups of channels do.
        batch=x["b"] // by_batch,
        in_channels=x["f"] * by_batch,
        out_channels=w["o"],
        groups=by_feature * by_batch,
        size=size,
        kernel=kernel,
        stride=spread if transposed else stride,
        dilation=dilation,
        dtype=dtype_named(op.x.dtype),
        input_layout=_layout(op.x, op.x_labels, "fb"),
        weight_layout=_layout(op.w, op.w_labels, "io" if not transposed else "oi"),
        **op.keys,
    )
