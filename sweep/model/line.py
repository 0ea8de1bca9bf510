"""Reading a case line, and telling whether its case is valid."""

import itertools
import re
from functools import lru_cache
from operator import attrgetter
from typing import Any

from sweep.model.case import Case
from sweep.model.errors import BadInput, quote, suggest
from sweep.model.keys import AXIS_KEYS, DEFAULTS, KEYS, ONE_AXIS_KEYS, OWN_DATA, read_value
from sweep.model.kinds import Count, PerAxis, axis_names

EXAMPLE = "conv2d size=8 kernel=3"
_NUMERIC = [name for kind in (PerAxis, Count) for name, key in KEYS.items() if isinstance(key.kind, kind)]
_numbers_of = attrgetter(*_NUMERIC)


def why_invalid(case: Case) -> str | None:
    """The first rule that the case breaks. A reason holds no values, so that reasons can be counted."""
    return _bad_number(case) or _bad_combination(case) or _bad_geometry(case)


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
    if case.grads == "bias" and not case.bias:
        return "grads=bias needs bias=true"
    if case.transposed and isinstance(case.padding, str):
        return "a transposed op takes its padding as numbers"
    if not case.transposed and any(case.output_padding):
        return "output_padding must be 0 unless the op is transposed"
    if case.padding_after and isinstance(case.padding, str):
        return "padding_after needs the padding as numbers"
    if case.padding == "same" and max(case.stride) > 1:
        return "padding=same needs stride 1"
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
    return [("in_channels", "out_channels", "groups"), ("grads", "bias"), *each_axis]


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
    """For text that may have been edited, and so need not be valid."""
    return f"fill={OWN_DATA}" in lines.split()
