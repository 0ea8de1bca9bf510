"""XLA's convolution as a case, whichever text it was written in."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sweep.cases.importers.imported import Problem, Skip, case_with_output, dtype_of_operands, reach_of
from sweep.model.case import Case
from sweep.model.kinds import Shape

LONGEST_OP = 4000
QUOTED = r'"(?:\\.|[^"\\\n])*"'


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
    result: Typed | None
    is_reversed: bool
    keys: Mapping[str, Any] = field(default_factory=dict)
    left_out: Sequence[str] = ()


def integers(text: str) -> Shape:
    return tuple(map(int, re.findall("-?[0-9]{1,18}", text)))


def problem_of(read: Callable[[], Convolution]) -> Problem:
    try:
        op = read()
        case = _case(op)
    except Skip as skip:
        return Problem(skip)
    except (ValueError, KeyError, IndexError, ZeroDivisionError):
        return Problem(Skip("its window or its labels do not fit its operands"))
    left_out = [*op.left_out]
    if op.result and op.result.dtype != op.x.dtype:
        left_out.append(f"an output in {op.result.dtype[:20]}")
    if op.is_reversed:
        left_out.append("the reversal of the kernel")
    return Problem(case, left_out)


def _layout(typed: Typed, labels: str, channels: str) -> str:
    order: Sequence[int] = integers(typed.order) or range(len(labels))[::-1]
    fastest, slowest = labels[order[0]], labels[order[-1]]
    return "channels_last" if (fastest, slowest) == tuple(channels) else "contiguous"


def _case(op: Convolution) -> Case:
    if re.search("[?<]", op.x.shape + op.w.shape):
        raise Skip("its shape is dynamic; lower the program for fixed shapes")
    x = dict(zip(op.x_labels, integers(op.x.shape), strict=True))
    w = dict(zip(op.w_labels, integers(op.w.shape), strict=True))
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
        dtype=dtype_of_operands(op.x.dtype, op.w.dtype),
        input_layout=_layout(op.x, op.x_labels, "fb"),
        weight_layout=_layout(op.w, op.w_labels, "io" if not transposed else "oi"),
        **op.keys,
    )
