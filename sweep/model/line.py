"""Reading a case line, and telling whether its case is valid."""

import itertools
import re
from functools import lru_cache
from operator import attrgetter
from typing import Any

from sweep.model.case import Case
from sweep.model.dtypes import QUANTIZED_DTYPES
from sweep.model.errors import BadInput, quote, suggest
from sweep.model.keys import AUTO_PADDINGS, AXIS_KEYS, DEFAULTS, KEYS, ONE_AXIS_KEYS, OWN_DATA, read_value
from sweep.model.kinds import Count, PerAxis, axis_names
from sweep.model.roles import is_forward_only
from sweep.model.steps import BORDERS, PAD_STEPS, needs_rounding_first

EXAMPLE = "conv2d size=8 kernel=3"
_NUMERIC = [name for kind in (PerAxis, Count) for name, key in KEYS.items() if isinstance(key.kind, kind)]
# The keys that `_bad_deployment` reads together.
DEPLOYMENT_KEYS = ("dtype", "fill", "scales", "zero_point", "pre", "post", "grads", "addend_quantization")
_numbers_of = attrgetter(*_NUMERIC)


def why_invalid(case: Case) -> str | None:
    """The first rule that the case breaks. A reason holds no values, so that reasons can be counted."""
    return (
        _bad_number(case)
        or _bad_combination(case)
        or (_bad_deployment(case) if case.features else None)
        or _bad_geometry(case)
    )


def _bad_number(case: Case) -> str | None:
    return next(filter(None, map(_problem, _NUMERIC, _numbers_of(case), itertools.repeat(case.rank))), None)


@lru_cache(maxsize=4096)
def _problem(name: str, value: Any, rank: int) -> str | None:
    return KEYS[name].kind.problem(name, value, rank)


def _bad_combination(case: Case) -> str | None:
    if case.in_channels % case.groups:
        return "in_channels must be a multiple of groups"
    if case.out_channels % case.groups:
        return "out_channels must be a multiple of groups"
    if "bias" in case.grads and not case.bias:
        return "grads=bias needs bias=true"
    if case.bias_layout != "contiguous" and not case.bias:
        return "bias_layout needs bias=true"
    if case.transposed and case.padding in ("same", "valid"):
        return "a transposed op takes its padding as numbers"
    if not case.transposed and any(case.output_padding):
        return "output_padding must be 0 unless the op is transposed"
    if case.padding_after and isinstance(case.padding, str):
        return "padding_after needs the padding as numbers"
    if case.padding == "same" and max(case.stride) > 1:
        return "padding=same needs stride 1"
    return None


def _bad_deployment(case: Case) -> str | None:
    least, greatest = QUANTIZED_DTYPES.get(case.dtype, (0, 0))
    if not case.is_quantized and (case.zero_point or case.scales != "tensor"):
        return "scales and zero_point need dtype=int8 or uint8"
    if not least <= case.zero_point <= greatest:
        return "zero_point must lie within the dtype's range"
    if case.grads not in ("all", "none") and is_forward_only(case.dtype, case.pre, case.post, case.fill):
        return "a fused, quantized or sampled case has no gradients"
    if case.is_quantized and case.fill not in ("integers", "normal", "model", "large", OWN_DATA):
        return "a quantized case takes fill=integers, normal, model or large"
    if case.addend_quantization == "own" and not (case.is_quantized and "add" in case.post_ops):
        return "addend_quantization needs a quantized case with post=add"
    # Libraries may round the convolution's result before these, which only whole numbers survive.
    if case.is_quantized and case.fill != "integers" and needs_rounding_first(case.post_ops):
        return "a quantized case needs fill=integers for any step after it but relu and relu6"
    if case.source.nonfinite and (case.post_ops or case.pre == "relu"):
        return "a fused case takes no fill=nonfinite"
    if case.source.sampled and "fused" in case.features:
        return "a fused case takes no fill=sampled"
    if case.pre in PAD_STEPS and (case.transposed or isinstance(case.padding, str)):
        return f"pre={case.pre} needs a plain op with its padding as numbers"
    if border := BORDERS.get(case.pre):
        if "negative_padding" in case.features:
            return f"pre={case.pre} takes no negative padding"
        if any(max(pads) > border.widest(length) for length, pads in zip(case.size, case.pads, strict=True)):
            return f"pre={case.pre} needs {border.rule}"
    if case.transposed and case.padding in AUTO_PADDINGS:
        if any(case.output_padding):
            return "same_upper and same_lower take no output_padding"
        if min(map(min, case.pads)) < 0:
            return "same_upper and same_lower need a transposed op's kernel to span its stride"
    return None


def _bad_geometry(case: Case) -> str | None:
    # A negative padding crops a plain op's input, and adds places without terms to a transposed op's output.
    is_empty = min(map(_without_negative_padding, case.sides[0], case.pads)) < 1
    if not case.transposed:
        if min(case.output_size) < 1:
            return "the dilated kernel must fit in the padded input"
        return "a negative padding must leave some input" if is_empty else None
    axes = zip(case.output_padding, case.stride, case.dilation, strict=True)
    if any(extra >= max(stride, dilation) for extra, stride, dilation in axes):
        return "output_padding must be less than stride or dilation"
    return "the padding must leave some output" if is_empty else None


def _without_negative_padding(length: int, pads: tuple[int, int]) -> int:
    return length if pads[0] >= 0 <= pads[1] else length + sum(min(pad, 0) for pad in pads)


def tied_columns(rank: int) -> list[tuple[str, ...]]:
    """No rule reads the keys of two of these sets, as long as the padding is in numbers."""
    each_axis = zip(*(axis_names(key, rank) for key in AXIS_KEYS), strict=True)
    return [("in_channels", "out_channels", "groups"), ("grads", "bias", "bias_layout"), *each_axis]


def read_keys(line: str) -> dict[str, Any]:
    """The keys that a line states, without the defaults."""
    words = re.sub(r" ?= ?", "=", " ".join(line.split())).split()
    if not words or "=" in words[0].removeprefix("op="):
        raise BadInput(f"a case line starts with its op, as in {EXAMPLE!r}")
    values = {"op": read_value("op", words[0].removeprefix("op="))}
    for word in words[1:]:
        key, equals, written = word.partition("=")
        if not equals:
            raise BadInput(f"{quote(word)} is not KEY=VALUE; write the case as in {EXAMPLE!r}")
        if key in ONE_AXIS_KEYS:
            raise BadInput(f"{quote(word)}: a line gives all axes at once, as in {ONE_AXIS_KEYS[key]}=5x3")
        if key not in DEFAULTS:
            raise BadInput(f"unknown key {quote(key)} in {quote(word)}; {suggest(key, DEFAULTS)}")
        if key in values:
            raise BadInput(f"{key} is given twice; remove {quote(word)} or the one before it")
        values[key] = read_value(key, written, reserved_too=True)
    for key in KEYS:
        if KEYS[key].is_required and key not in values:
            raise BadInput(f"{key} is missing; add it, as in {EXAMPLE!r}")
    return values


def parse_line(line: str) -> Case:
    case = Case.of(**read_keys(line))
    if reason := why_invalid(case):
        raise BadInput(f"not a valid case: {reason}")
    return case


def needs_own_tensors(lines: str) -> bool:
    """The text may have been edited, and so need not be valid."""
    return f"fill={OWN_DATA}" in lines.split()
