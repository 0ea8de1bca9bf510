"""The keys of a case, with one record for each. docs/development.md says how to add one."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any

from sweep.model.dtypes import FLOAT_DTYPES, QUANTIZED_DTYPES
from sweep.model.fills import FILLS
from sweep.model.kinds import NONE, Chain, Choice, Count, Flag, Kind, PerAxis, Shape, axis_names, links_of
from sweep.model.layouts import LAYOUTS
from sweep.model.steps import BORDERS, FUSED_STEPS, PAD_STEPS, POST_STEPS

RANKS = {f"conv{kind}{rank}d": rank for kind in ("", "_transpose") for rank in (1, 2, 3)}
AUTO_PADDINGS = ("same_upper", "same_lower")
PADDING_WORDS = ("same", "valid", *AUTO_PADDINGS)
OWN_DATA = "data"
SOME_GRADS = ("input", "weight", "bias", "weight_bias", "input_weight", "input_bias")

_AROUND_BLOCKS = (7, 8, 9, 12, 15, 16, 17, 20, 23, 24, 25, 31, 32, 33, 40, 48, 63, 64, 65, 96, 128, 129)
_CHANNELS = Count(usual=(1, 2, 3, 4, 5, 6, 1, 2, 3, 4, *_AROUND_BLOCKS), in_blocks=True)
_PADDING = PerAxis(usual=(0, 1, 2, 3, 0, 1, 4, 5, 7), least=0, may_be_negative=True)
_NEGATIVE = {"negative_padding": lambda value: isinstance(value, tuple) and min(value) < 0}
_MISALIGNED = {"misaligned": lambda layout: layout == "misaligned"}


@dataclass(frozen=True)
class Key:
    name: str
    kind: Kind
    # None for a key that is required, or that follows another.
    default: Any
    # For the table in docs/reference.md.
    help: str
    # The key whose value this one has by default. A case holds None for it while the two are equal.
    follows: str = ""
    # What a device must declare before it gets a case in which this key is not at its default.
    feature: str = ""
    # The same for values that were added to the key later: each feature with a test for its values.
    later_values: Mapping[str, Callable[[Any], bool]] = field(default_factory=dict)
    # Some stored runs lack its columns, as they do those of a key with a feature.
    is_later: bool = False

    @property
    def is_required(self) -> bool:
        return self.default is None and not self.follows

    def columns(self, rank: int = 3) -> tuple[str, ...]:
        return axis_names(self.name, rank) if isinstance(self.kind, PerAxis) else (self.name,)

    def is_default(self, value: Any) -> bool:
        return value is None or (set(value) if isinstance(value, tuple) else {value}) == {self.default}

    def features_of(self, value: Any) -> set[str]:
        if self.is_default(value):
            return set()
        return {self.feature, *(name for name, holds in self.later_values.items() if holds(value))} - {""}


def _each_a_feature(steps: Iterable[str]) -> dict[str, Callable[[str], bool]]:
    return {name: partial(_has_link, name) for name in steps if name not in FUSED_STEPS}


def _has_link(name: str, chain: str) -> bool:
    return name in links_of(chain)


def _key(kind: Kind, default: Any, help: str = "", **more: Any) -> Any:
    return field(default=default, metadata={"kind": kind, "default": default, "help": help, **more})


@dataclass(frozen=True)
class KeyValues:
    """Their order is that of the canonical line, which case ids are made from, so new keys go at the end."""

    op: str = _key(Choice(tuple(RANKS)), None, "it comes first, and needs no `op=`")
    batch: int = _key(
        Count(least=0, usual=(1, 2, 3, 4, 1, 2, 5, 8, 15, 16, 17, 32, 33, 64, 65), in_blocks=True), 1
    )
    in_channels: int = _key(_CHANNELS, 1, "the total over all groups")
    out_channels: int = _key(_CHANNELS, 1, "the total over all groups")
    size: Shape = _key(
        PerAxis(usual=(*range(1, 15), *_AROUND_BLOCKS[4:]), in_blocks=True), None, "of the input"
    )
    kernel: Shape = _key(PerAxis(usual=(1, 2, 3, 4, 5, 1, 3, 6, 7)), None)
    stride: Shape = _key(PerAxis(usual=(1, 2, 3, 4, 1, 2, 5)), 1)
    padding: Shape | str = _key(
        replace(_PADDING, words=PADDING_WORDS),
        0,
        later_values={**_NEGATIVE, "auto_padding": AUTO_PADDINGS.__contains__},
    )
    output_padding: Shape = _key(PerAxis(usual=(0, 1, 2, 3), least=0), 0, "for transposed ops only")
    dilation: Shape = _key(PerAxis(usual=(1, 2, 3, 4, 1, 2)), 1, "the step between the kernel's taps")
    groups: int = _key(Count(usual=(1, 2, 3, 4, 1, 2, 5, 6, 8, 16, 17, 24, 32), in_blocks=True), 1)
    bias: bool = _key(Flag(), False)
    dtype: str = _key(
        Choice((*FLOAT_DTYPES, *QUANTIZED_DTYPES)),
        "float32",
        later_values={"quantized": QUANTIZED_DTYPES.__contains__},
    )
    input_layout: str = _key(Choice(LAYOUTS), "contiguous", "see below", later_values=_MISALIGNED)
    weight_layout: str = _key(Choice(LAYOUTS), "contiguous", later_values=_MISALIGNED)
    grad_layout: str = _key(
        Choice((*LAYOUTS, "expanded")), "contiguous", "of the upstream gradient", later_values=_MISALIGNED
    )
    grads: str = _key(
        Choice(("all", "none", *SOME_GRADS)),
        "all",
        "libraries pick kernels by what is asked for",
    )
    fill: str = _key(
        Choice(
            tuple(name for name in FILLS if name != OWN_DATA),
            # Ones hide most bugs, so a pass on them would tell `explain` nothing.
            usual=("integers", "normal", "uniform", "nonfinite", "model_exact", "model"),
            reserved=(OWN_DATA,),
        ),
        "integers",
        "see [data](judging.md#data). Reports show `data` for [your own tensors](models.md#your-own-tensors)",
        later_values={"large": lambda fill: fill == "large", "sampled": lambda fill: fill == "sampled"},
    )
    seed: int = _key(Count(least=0), 0, "picks the operands' values")
    padding_after: Shape | None = _key(
        _PADDING,
        None,
        "the padding at the end of each axis",
        follows="padding",
        feature="padding_after",
        later_values=_NEGATIVE,
    )
    scales: str = _key(
        Choice(("tensor", "channel")),
        "tensor",
        "of an int8 weight: one, or one for each output channel",
        feature="quantized",
    )
    zero_point: int = _key(
        Count(least=-128, usual=(0, 1, 3, 100, 127, 128, 255, -3, -128)),
        0,
        "of a quantized input, within its dtype; on `integers` of the output too",
        feature="quantized",
    )
    pre: str = _key(
        Choice((NONE, "relu", *PAD_STEPS)),
        NONE,
        "an op before the convolution; all but `relu` do its padding",
        feature="fused",
        later_values=_each_a_feature(BORDERS),
    )
    post: str = _key(
        Chain(
            tuple(POST_STEPS), usual=(NONE, *POST_STEPS, "batchnorm+relu", "add+relu", "batchnorm+add+relu")
        ),
        NONE,
        "the ops after it",
        feature="fused",
        later_values=_each_a_feature(POST_STEPS),
    )
    bias_layout: str = _key(Choice(("contiguous", "strided")), "contiguous", is_later=True)
    addend_quantization: str = _key(
        Choice(("output", "own")),
        "output",
        "whose scale and zero point an int8 addend has",
        feature="own_addend",
    )


KEYS = {one.name: Key(one.name, **one.metadata) for one in fields(KeyValues)}
DEFAULTS = {name: key.default for name, key in KEYS.items()}
CHOICES = {name: key.kind.words for name, key in KEYS.items() if isinstance(key.kind, Choice)}
AXIS_KEYS = tuple(name for name, key in KEYS.items() if isinstance(key.kind, PerAxis))
# Such as "kernel_h", with "kernel".
ONE_AXIS_KEYS = {column: name for name in AXIS_KEYS for column in axis_names(name)}
FOLLOWERS = {name: key.follows for name, key in KEYS.items() if key.follows}
FEATURES = frozenset(name for key in KEYS.values() for name in (key.feature, *key.later_values) if name)
# These change only the operands, so the call is still PyTorch's, and every device gets them.
OPERAND_FEATURES = frozenset({"large", "misaligned"})
# What a device has that builds a graph of ops, besides the features of its steps.
GRAPH_FEATURES = frozenset({"padding_after", "auto_padding"})
# The names that have a column for each axis.
PER_AXIS = (*AXIS_KEYS, "output_size")
# The columns of `Case.flat`, with their types.
KEY_COLUMNS: dict[str, type] = {}
for _one in KEYS.values():
    KEY_COLUMNS |= dict.fromkeys(_one.columns(), _one.kind.column_type)
    KEY_COLUMNS |= {"padding_mode": str} if _one.name == "padding" else {}
KEY_COLUMNS |= dict.fromkeys(axis_names("output_size"), int)


def read_value(name: str, written: object, reserved_too: bool = False) -> Any:
    """One value of a key, or of one of its axes."""
    kind = KEYS[name].kind if name in KEYS else Count()
    is_reserved = reserved_too and isinstance(kind, Choice) and written in kind.reserved
    return written if is_reserved else kind.read(name, written)


def columns_of(name: str, rank: int) -> tuple[str, ...]:
    return axis_names(name, rank) if name in PER_AXIS else (name,)
