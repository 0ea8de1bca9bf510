"""One convolution to check."""

import hashlib
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from itertools import chain, takewhile
from math import prod
from operator import attrgetter
from typing import Any

from sweep.model.caching import once
from sweep.model.fills import FILLS, Fill
from sweep.model.geometry import Geometry
from sweep.model.keys import AXIS_KEYS, DEFAULTS, FOLLOWERS, KEYS, RANKS
from sweep.model.kinds import NONE, Shape, axis_names, chain_of, links_of
from sweep.model.roles import DECIDING_KEYS, OPERANDS, PLAIN_ROLES, RESULTS, Tensor, tensors_for
from sweep.model.steps import POST_STEPS, Step

_SIDES = {"padding": 0, "padding_after": 1}
_PLAIN = dict.fromkeys(PLAIN_ROLES)
_FIELD_DEFAULTS = {name: key.default for name, key in KEYS.items()}
_values_of = attrgetter(*KEYS)
_PLAIN_KEYS = [name for name in KEYS if name not in AXIS_KEYS]
_OTHER_AXES = [name for name in (*AXIS_KEYS, "output_size") if name not in _SIDES]
_plain_values, _other_axes = attrgetter(*_PLAIN_KEYS), attrgetter(*_OTHER_AXES)
_deciding = attrgetter(*DECIDING_KEYS)
_KEYS_WITH_FEATURES = [key for key in KEYS.values() if key.feature or key.later_values]
_values_with_features = attrgetter(*(key.name for key in _KEYS_WITH_FEATURES))


@dataclass(frozen=True, init=False)
class Case(Geometry):
    """The arguments of one convolution, with PyTorch's meaning. Axis keys hold one number for each axis."""

    def __init__(self, **values: Any) -> None:
        # A frozen dataclass sets its fields one by one, which takes five times as long.
        object.__setattr__(self, "__dict__", own := _FIELD_DEFAULTS | values)
        assert len(own) == len(KEYS), f"no keys: {own.keys() - KEYS.keys()}"
        # One convolution must have one line, whether or not a default was spelt out.
        for name, followed in FOLLOWERS.items():
            if own[name] == own[followed]:
                own[name] = None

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

    @once
    def line(self) -> str:
        """The canonical line: keys in a fixed order, `5x5` as `5`, no defaults."""
        return " ".join(filter(None, map(_word, KEYS, _values_of(self)))).removeprefix("op=")

    @once
    def features(self) -> frozenset[str]:
        """What a device must understand to be given this case."""
        return _features(_values_with_features(self))

    @property
    def post_ops(self) -> tuple[str, ...]:
        return links_of(self.post)

    @property
    def post_steps(self) -> tuple[Step, ...]:
        return tuple(POST_STEPS[name] for name in self.post_ops)

    @once
    def is_curved(self) -> bool:
        """Whether a step makes its output inexact even on whole numbers."""
        return any(step.is_curved for step in self.post_steps)

    @property
    def before_the_curve(self) -> "Case":
        """The same case up to its first curved step."""
        exact = takewhile(lambda name: not POST_STEPS[name].is_curved, self.post_ops)
        return replace(self, post=chain_of(list(exact)))

    @property
    def after_padding(self) -> "Case":
        """What is left of the case once its input has been padded."""
        size = tuple(map(_padded_length, self.size, self.pads))
        return replace(self, size=size, padding=(0,) * self.rank, padding_after=None, pre=NONE)

    @property
    def unfused(self) -> "Case":
        return replace(self, pre=NONE, post=NONE)

    @property
    def spelt_out(self) -> "Case":
        """The same case with its padding as numbers."""
        return replace(self, **{key: self.numbers(key) for key in _SIDES})

    @once
    def id(self) -> str:
        return hashlib.sha256(self.line.encode()).hexdigest()[:16]

    @once
    def shapes(self) -> dict[str, Shape]:
        """The shape of each operand by its role, also of a bias or a gradient that the case does not take."""
        return {role: OPERANDS[role].shape(self) for role in {**_PLAIN, **dict.fromkeys(self.roles)}}

    @once
    def roles(self) -> tuple[str, ...]:
        """The names of the operands that it takes."""
        return tensors_for(*_deciding(self))[0]

    @once
    def tensors(self) -> tuple[str, ...]:
        """The names of the results that it asks for, with the output first."""
        return tensors_for(*_deciding(self))[1]

    @property
    def operands(self) -> list[Tensor]:
        return list(map(self.operand, self.roles))

    def operand(self, role: str) -> Tensor:
        return Tensor(role, self.shapes[role], OPERANDS[role].dtype(self), OPERANDS[role].layout(self))

    def result(self, name: str) -> Tensor:
        """A device may lay it out as it likes."""
        like = RESULTS[name].like
        return Tensor(name, self.shapes[like], OPERANDS[like].dtype(self), "any")

    def addends(self, name: str) -> list[str]:
        """The operands that are added to this result."""
        return [role for role in RESULTS[name].addends if role in self.roles]

    @property
    def source(self) -> Fill:
        # Large stored values give an output that has to be rounded.
        return FILLS["normal" if self.fill == "large" and self.is_quantized else self.fill]

    @once
    def operand_kinds(self) -> list[tuple[Any, ...]]:
        """Cases that have a kind in common have that operand in common, unless it is thinned or expanded."""
        return [(role, shape, dtype, self.fill, self.seed) for role, shape, dtype, _ in self.operands]

    @property
    def keywords(self) -> dict[str, Any]:
        """The arguments after the bias, in the order that torch.nn.functional takes them."""
        order = ("output_padding", "groups", "dilation") if self.transposed else ("dilation", "groups")
        # Only a device that understands a later key gets a case that sets it.
        features = self.features
        later = [key.name for key in _KEYS_WITH_FEATURES if key.feature in features] if features else []
        named = {key: getattr(self, key) for key in ("stride", "padding", *order, *later)}
        return named | {"post": self.post_ops} if "post" in named else named

    @once
    def elements(self) -> int:
        """A measure of its memory: the input, weight and output, with the padding, and a row of windows."""
        wide, narrow = self.sides
        first, second = self.in_channels, self.out_channels
        first, second = (second, first) if self.transposed else (first, second)
        padded, taps = prod(map(_padded_length, wide, self.pads)), first // self.groups * prod(self.kernel)
        return max(self.batch, 1) * (first * padded + second * prod(narrow)) + taps * (
            second + prod(narrow[1:])
        )

    def numbers(self, key: str) -> Any:
        """A key's value, with numbers in the place of a word for the padding."""
        side = _SIDES.get(key)
        return getattr(self, key) if side is None else tuple(zip(*self.pads, strict=True))[side]

    def flat(self) -> dict[str, Any]:
        """The keys as a table's columns: `size` as `size_h` and `size_w`, `padding` as numbers."""
        before, after = zip(*self.pads, strict=True)
        values = (self.padding_mode, *_plain_values(self), *before, *after, *chain(*_other_axes(self)))
        return dict(zip(_flat_names(self.rank), values, strict=True))


@cache
def _flat_names(rank: int) -> tuple[str, ...]:
    per_axis = (name for key in (*_SIDES, *_OTHER_AXES) for name in axis_names(key, rank))
    return "padding_mode", *_PLAIN_KEYS, *per_axis


def _padded_length(length: int, pads: tuple[int, int]) -> int:
    return length + max(pads[0], 0) + max(pads[1], 0)


@lru_cache(maxsize=1024)
def _features(values: tuple[Any, ...]) -> frozenset[str]:
    pairs = zip(_KEYS_WITH_FEATURES, values, strict=True)
    return frozenset(name for key, value in pairs for name in key.features_of(value))


@lru_cache(maxsize=4096)
def _word(key: str, value: Any) -> str:
    return "" if KEYS[key].is_default(value) else f"{key}={KEYS[key].kind.text(value)}"


def keys_of_aten_call(x_shape: Shape, w_shape: Shape, *geometry: Any) -> dict[str, Any]:
    """`geometry` follows the operands in `aten.convolution`, where one number may serve all axes."""
    stride, padding, dilation, transposed, extra, groups = geometry
    batch, channels, *size = x_shape
    axes = {
        "stride": stride,
        "padding": padding,
        "dilation": dilation,
        "output_padding": extra if transposed else [0],
    }
    return {
        "op": f"conv{'_transpose' if transposed else ''}{len(size)}d",
        "batch": batch,
        "in_channels": channels,
        "out_channels": w_shape[1] * groups if transposed else w_shape[0],
        "size": tuple(size),
        "kernel": tuple(w_shape[2:]),
        "groups": groups,
        **{key: (*numbers, *numbers, *numbers)[: len(size)] for key, numbers in axes.items()},
    }
