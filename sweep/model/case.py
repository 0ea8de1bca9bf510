"""One convolution to check."""

import hashlib
from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import prod
from typing import Any

from sweep.model.keys import AXIS_KEYS, DEFAULTS, RANKS, axis_names, join_axes

Shape = tuple[int, ...]

TENSORS = ("output", "grad_input", "grad_weight", "grad_bias")
# Each result has the shape of one operand.
OPERAND_OF = {"output": "grad_output", "grad_input": "input", "grad_weight": "weight", "grad_bias": "bias"}
# What a repro script calls each operand.
NAMES = {"input": "x", "weight": "w", "bias": "b", "grad_output": "gy"}


@dataclass(frozen=True)
class Case:
    """The arguments of one convolution, with PyTorch's meaning. Axis keys hold one number for each axis."""

    op: str
    batch: int
    in_channels: int
    out_channels: int
    size: Shape
    kernel: Shape
    stride: Shape
    padding: Shape | str
    output_padding: Shape
    dilation: Shape
    groups: int
    bias: bool
    dtype: str
    input_layout: str
    weight_layout: str
    grad_layout: str
    grads: str
    fill: str
    seed: int

    @classmethod
    def of(cls, **values: Any) -> "Case":
        """A case from some of its keys; a lone number for an axis key stands for every axis."""
        values = {**DEFAULTS, **values}
        for key in AXIS_KEYS:
            if isinstance(values[key], int):
                values[key] = (values[key],) * RANKS[values["op"]]
        return cls(**values)

    def __str__(self) -> str:
        return self.line

    @cached_property
    def line(self) -> str:
        """The canonical line: keys in a fixed order, `5x5` as `5`, no defaults."""
        words = [self.op]
        for key in DEFAULTS:
            if key != "op" and (word := _word(key, getattr(self, key))):
                words.append(word)
        return " ".join(words)

    @cached_property
    def id(self) -> str:
        return hashlib.sha256(self.line.encode()).hexdigest()[:16]

    @property
    def rank(self) -> int:
        return RANKS[self.op]

    @property
    def transposed(self) -> bool:
        return self.op.startswith("conv_transpose")

    @property
    def padding_mode(self) -> str:
        return self.padding if isinstance(self.padding, str) else "explicit"

    @property
    def reach(self) -> Shape:
        """The length that the dilated kernel spans."""
        return tuple(d * (k - 1) + 1 for k, d in zip(self.kernel, self.dilation, strict=True))

    @cached_property
    def pads(self) -> tuple[tuple[int, int], ...]:
        """The padding before and after, for each axis. `same` puts an odd one out at the end."""
        if self.padding == "same":
            return tuple(((reach - 1) // 2, reach // 2) for reach in self.reach)
        if isinstance(self.padding, str):
            return ((0, 0),) * self.rank
        return tuple((pad, pad) for pad in self.padding)

    @property
    def leading_pads(self) -> Shape:
        return tuple(before for before, _ in self.pads)

    @cached_property
    def output_size(self) -> Shape:
        axes = zip(self.size, self.reach, self.stride, self.pads, self.output_padding, strict=True)
        if self.transposed:
            return tuple((n - 1) * s + reach - sum(pads) + extra for n, reach, s, pads, extra in axes)
        return tuple((n + sum(pads) - reach) // s + 1 for n, reach, s, pads, _ in axes)

    @cached_property
    def shapes(self) -> dict[str, Shape]:
        """The shape of each operand, by its role."""
        first, second = self.out_channels, self.in_channels
        if self.transposed:
            first, second = second, first
        return {
            "input": (self.batch, self.in_channels, *self.size),
            "weight": (first, second // self.groups, *self.kernel),
            "bias": (self.out_channels,),
            "grad_output": (self.batch, self.out_channels, *self.output_size),
        }

    @property
    def roles(self) -> tuple[str, ...]:
        """The operands that it takes."""
        return ("input", "weight", *["bias"] * self.bias, *["grad_output"] * (self.grads != "none"))

    @property
    def operand_kinds(self) -> list[tuple[Any, ...]]:
        """Cases that have a kind in common have that operand in common, unless it is thinned or expanded."""
        return [(role, self.shapes[role], self.dtype, self.fill, self.seed) for role in self.roles]

    @property
    def keywords(self) -> dict[str, Any]:
        """The arguments after the bias, in the order that torch.nn.functional takes them."""
        order = ("output_padding", "groups", "dilation") if self.transposed else ("dilation", "groups")
        return {key: getattr(self, key) for key in ("stride", "padding", *order)}

    @property
    def tensors(self) -> tuple[str, ...]:
        """The results that this case asks for."""
        if self.grads == "all":
            return TENSORS if self.bias else TENSORS[:3]
        return ("output",) if self.grads == "none" else ("output", f"grad_{self.grads}")

    @cached_property
    def elements(self) -> int:
        """What the case's memory follows: its four tensors, with the padding, and one row of windows."""
        wide, narrow, channels = self.size, self.output_size, (self.in_channels, self.out_channels)
        if self.transposed:
            wide, narrow, channels = narrow, wide, channels[::-1]
        padded = prod(n + sum(pads) for n, pads in zip(wide, self.pads, strict=True))
        windows = channels[0] // self.groups * prod(self.kernel) * prod(narrow[1:])
        activations = max(self.batch, 1) * (channels[0] * padded + channels[1] * prod(narrow))
        return activations + prod(self.shapes["weight"]) + windows

    def numbers(self, key: str) -> Any:
        """A key's value, with `same` and `valid` as the padding before each axis."""
        return self.leading_pads if key == "padding" else getattr(self, key)

    def flat(self) -> dict[str, Any]:
        """The keys as a table's columns: `size` as `size_h` and `size_w`, `padding` as numbers."""
        columns: dict[str, Any] = {"padding_mode": self.padding_mode}
        for key in (*DEFAULTS, "output_size"):
            value = self.numbers(key)
            if isinstance(value, tuple):
                columns.update(zip(axis_names(key, len(value)), value, strict=True))
            else:
                columns[key] = value
        return columns


@lru_cache(maxsize=4096)
def _word(key: str, value: Any) -> str:
    """Empty for a default."""
    text = join_axes(value) if isinstance(value, tuple) else str(value)
    return "" if text == str(DEFAULTS[key]) else f"{key}={text.lower()}"
