"""The keys of a case: their order, their defaults and the values that they take."""

import re
from functools import cache
from typing import Any

from sweep.model.errors import BadInput, quote, suggest

RANKS = {
    "conv1d": 1,
    "conv2d": 2,
    "conv3d": 3,
    "conv_transpose1d": 1,
    "conv_transpose2d": 2,
    "conv_transpose3d": 3,
}
LAYOUTS = ("contiguous", "channels_last", "strided", "permuted")
PADDING_WORDS = ("same", "valid")

# The order is that of the canonical line, which case ids are made from: new keys go at the end.
DEFAULTS: dict[str, Any] = {
    "op": None,
    "batch": 1,
    "in_channels": 1,
    "out_channels": 1,
    "size": None,
    "kernel": None,
    "stride": 1,
    "padding": 0,
    "output_padding": 0,
    "dilation": 1,
    "groups": 1,
    "bias": False,
    "dtype": "float32",
    "input_layout": "contiguous",
    "weight_layout": "contiguous",
    "grad_layout": "contiguous",
    "grads": "all",
    "fill": "integers",
    "seed": 0,
}
REQUIRED = tuple(key for key, default in DEFAULTS.items() if default is None)
CHOICES: dict[str, tuple[str, ...]] = {
    "op": tuple(RANKS),
    "dtype": ("float32", "float64", "float16", "bfloat16"),
    "input_layout": LAYOUTS,
    "weight_layout": LAYOUTS,
    "grad_layout": (*LAYOUTS, "expanded"),
    "grads": ("all", "none", "input", "weight", "bias"),
    "fill": ("integers", "normal", "uniform", "ones", "nonfinite"),
}
# The fill of a case on the user's own tensors, whose seed is their hash.
OWN_DATA = "data"
AXIS_KEYS = ("size", "kernel", "stride", "padding", "output_padding", "dilation")
AXES = ("d", "h", "w")
# "kernel_h" -> "kernel"
ONE_AXIS_KEYS = {f"{key}_{axis}": key for key in AXIS_KEYS for axis in AXES}
MAX_INTEGER = 2**63 - 1

_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")
_PER_AXIS = re.compile(r"[0-9]{1,18}([xX\N{MULTIPLICATION SIGN}][0-9]{1,18})+")


@cache
def axis_names(key: str, rank: int) -> tuple[str, ...]:
    """`size` in two dimensions is `size_h` and `size_w`."""
    return tuple(f"{key}_{axis}" for axis in AXES[-rank:])


def split_axes(text: str) -> tuple[int, ...] | None:
    """`5x3` as (5, 3); None for any other text."""
    return tuple(map(int, re.findall("[0-9]+", text))) if _PER_AXIS.fullmatch(text) else None


def join_axes(values: tuple[int, ...]) -> str:
    return str(values[0]) if len(set(values)) == 1 else "x".join(map(str, values))


def read_value(key: str, written: object) -> Any:
    """One value of `key`, from text or from a number. An axis key gives an int or a tuple of them."""
    if key in CHOICES:
        if written not in CHOICES[key]:
            raise BadInput(f"{quote(written)} is no {key}; {suggest(written, CHOICES[key])}")
        return written
    if key == "bias":
        flag = {"true": True, "false": False, "1": True, "0": False}.get(str(written).lower())
        if flag is None:
            raise BadInput(f"{quote(written)} is no value for bias; use true or false")
        return flag
    if key == "padding" and written in PADDING_WORDS:
        return written
    if isinstance(written, str) and _INTEGER.fullmatch(written):
        written = int(written)
    if type(written) is int and abs(written) <= MAX_INTEGER:
        return written
    if key not in AXIS_KEYS:
        raise BadInput(f"{quote(written)} is no value for {key}; use a whole number below 2**63")
    axes = split_axes(written) if isinstance(written, str) else written
    if (
        isinstance(axes, list | tuple)
        and axes
        and all(type(n) is int and abs(n) <= MAX_INTEGER for n in axes)
    ):
        return tuple(axes)
    words = ", or same or valid" if key == "padding" else ""
    raise BadInput(
        f"{quote(written)} is no value for {key}; use a whole number, or one for each axis as in 5x3{words}"
    )
