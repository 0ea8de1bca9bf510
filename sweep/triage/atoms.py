"""The conditions that rules are made of: what tends to matter to a convolution kernel."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from sweep.model.dtypes import DTYPES, FLOAT_DTYPES, QUANTIZED_DTYPES
from sweep.model.job import Array
from sweep.model.keys import KEYS, PER_AXIS, Key
from sweep.model.kinds import AXES, NONE, Chain, Choice, Count, Flag, PerAxis, axis_names
from sweep.triage.columns import Columns

_BLOCKS = (2, 4, 8, 16, 32, 64)
_MOST_THRESHOLDS = 80
# The keys tell of shorter sums more plainly.
_LONG_SUM = 8
_WIDTHS = ("in_channels // groups", "out_channels // groups")
_REACH = "dilation_{0} * (kernel_{0} - 1)"

_SIGNS = ("==", "!=", "<", ">")

_RELATIONS = {
    "in_channels == groups": 1.0,
    "in_channels > groups": 1.0,
    "out_channels == groups": 1.1,
    "out_channels > groups": 1.1,
    **{f"in_channels {sign} out_channels": 1.3 for sign in _SIGNS},
    # A kernel may take one axis for another that is as long.
    **dict.fromkeys(
        ("size == in_channels", "output_size == out_channels", "output_size_w == out_channels"), 1.7
    ),
    # Whether the sums of a gradient, and of the output, have more than one term.
    "batch * max(output_size) > 1": 1.4,
    "in_channels // groups * max(kernel) > 1": 1.4,
    f"dtype in [{', '.join(name for name in FLOAT_DTYPES if DTYPES[name].is_half)}]": 1.1,
    f"dtype in [{', '.join(name for name in FLOAT_DTYPES if not DTYPES[name].is_half)}]": 1.1,
    f"dtype in [{', '.join(QUANTIZED_DTYPES)}]": 0.9,
    "padding_mode in [same_upper, same_lower]": 0.9,
    "padding_mode == same_upper": 1.0,
    "padding_mode == same_lower": 1.0,
    "fill in [normal, uniform, model]": 1.0,
    "fill in [model, model_exact]": 1.0,
    "fill in [uniform, ones, model, model_exact]": 1.1,
    "grads in [all, input, input_weight, input_bias]": 1.5,
    "grads in [all, weight, weight_bias, input_weight]": 1.5,
    "grads in [weight, weight_bias]": 1.2,
    "padding_mode == same": 1.0,
    "padding_mode != same": 1.5,
    "padding_mode == valid": 1.2,
    **{f"input_layout {sign} {other}_layout": 1.5 for sign in ("==", "!=") for other in ("weight", "grad")},
}
_PAIRS_ON_AN_AXIS = (
    ("padding_{0}", "kernel_{0}"),
    ("padding_{0}", _REACH),
    ("2 * padding_{0}", _REACH),
    ("stride_{0}", "kernel_{0}"),
    ("stride_{0}", "dilation_{0}"),
    ("kernel_{0}", "size_{0}"),
    ("stride_{0}", "size_{0}"),
    ("output_padding_{0}", "stride_{0}"),
    ("output_padding_{0}", "padding_{0}"),
)
_REMAINDERS_ON_AN_AXIS = (
    f"(size_{{0}} + 2 * padding_{{0}} - {_REACH} - 1) % stride_{{0}}",
    "size_{0} % stride_{0}",
    "kernel_{0} % stride_{0}",
    "padding_{0} % stride_{0}",
    "kernel_{0} % 2",
    f"{_REACH} % 2",
)


@dataclass(frozen=True)
class Atom:
    text: str
    # How much it lengthens a rule: 1 for the plainest.
    cost: float


# An atom, and for each case whether it holds.
Marked = tuple[Atom, Array]


def atoms_for(rank: int, columns: Columns, keys: Iterable[Key] = KEYS.values()) -> Iterator[Marked]:
    """The cases all have this rank, and thresholds are the values that they have."""

    def plain(text: str, cost: float) -> Marked:
        return Atom(text, cost), columns[text]

    yield from (plain(text, cost) for text, cost in _RELATIONS.items())
    for key in keys:
        name, kind = key.name, key.kind
        if isinstance(kind, Choice) and name != "op":
            for word in kind.words:
                yield from (plain(f"{name} == {word}", 1), plain(f"{name} != {word}", 1.2))
        elif isinstance(kind, Chain):
            yield from (plain(f"{name} == {NONE}", 1.1), plain(f"{name} != {NONE}", 1.1))
            for word in kind.words:
                yield from (plain(f"{word} in {name}", 1), plain(f"{word} not in {name}", 1.2))
        elif isinstance(kind, Flag):
            yield from (plain(name, 1), plain(f"not {name}", 1))
        elif isinstance(kind, Count) and kind.usual:
            yield from _thresholds(name, columns, 1)
            if kind.in_blocks:
                yield from _block_remainders(name, columns, 1.3)
        elif isinstance(kind, PerAxis):
            yield from _on_axes(name, rank, columns, 1, kind.in_blocks)
        if key.follows:
            pairs = [
                (name, key.follows),
                *zip(key.columns(rank), KEYS[key.follows].columns(rank), strict=True),
            ]
            yield from (plain(f"{own} {sign} {other}", 1) for own, other in pairs for sign in _SIGNS)
    for width in _WIDTHS:
        yield from (*_thresholds(width, columns, 1.3), *_block_remainders(width, columns, 1.6))
    for length in _sum_lengths(rank):
        yield from _thresholds(length, columns, 1.5, (">", "<"), least=_LONG_SUM)
        yield from _block_remainders(length, columns, 1.9)
    yield from _on_axes("output_size", rank, columns, 1.2, in_blocks=True)
    yield from (plain(f"{key} % 2 == {rest}", 1.5) for key in ("kernel", "output_size") for rest in (0, 1))
    for axis in AXES[-rank:]:
        for left, right in _PAIRS_ON_AN_AXIS:
            for sign in (">", ">=", "==", "!=", "<", "<="):
                yield plain(f"{left} {sign} {right}".format(axis), 1.6 if right == _REACH else 1.3)
        for subject in (text.format(axis) for text in _REMAINDERS_ON_AN_AXIS):
            divides, cost = columns[subject] == 0, 1.3 + len(subject) / 150
            yield Atom(f"{subject} == 0", cost), divides
            yield Atom(f"{subject} != 0", cost), ~divides


def _sum_lengths(rank: int) -> list[str]:
    """A kernel that works as a matrix product cuts these into blocks, and a narrow sum fails by them."""
    taps, positions = (" * ".join(axis_names(name, rank)) for name in ("kernel", "output_size"))
    return [*(f"{width} * {taps}" for width in _WIDTHS), f"batch * {positions}"]


def _on_axes(name: str, rank: int, columns: Columns, cost: float, in_blocks: bool) -> Iterator[Marked]:
    for subject in axis_names(name, rank):
        yield from _thresholds(subject, columns, cost)
        if in_blocks:
            yield from _block_remainders(subject, columns, cost + 0.4)
    if rank > 1:
        yield from _thresholds(name, columns, cost)
        yield from _thresholds(f"max({name})", columns, cost + 0.1, (">",))
        yield from _thresholds(f"min({name})", columns, cost + 0.1, ("<",))
        for text in (f"{name}_h {sign} {name}_w" for sign in _SIGNS):
            yield Atom(text, cost + 0.1), columns[text]


def _extremes(subject: str, columns: Columns) -> Array:
    """Each case's least and greatest value over the axes, which differ only for a key of all axes."""
    if subject in PER_AXIS:
        return np.array([columns[f"min({subject})"], columns[f"max({subject})"]])
    return np.array([columns[subject]] * 2)


def _thresholds(
    subject: str,
    columns: Columns,
    cost: float,
    signs: tuple[str, ...] = (">", "<", "=="),
    least: float = -np.inf,
) -> Iterator[Marked]:
    low, high = values = _extremes(subject, columns)
    numbers, counts = np.unique(values[values >= least], return_counts=True)
    for number in sorted(map(int, numbers[np.argsort(-counts, kind="stable")[:_MOST_THRESHOLDS]])):
        if "==" in signs:
            equal = (low == number) & (high == number)
            yield Atom(f"{subject} == {number}", cost + 0.05 if number > 1 else cost), equal
            yield Atom(f"{subject} != {number}", cost + 0.6), ~equal
        if ">" in signs and number:
            bound = f">= {number}" if number > 2 else f"> {number - 1}"
            yield Atom(f"{subject} {bound}", cost), low >= number
        if "<" in signs:
            yield Atom(f"{subject} <= {number}", cost + 0.1), high <= number


def _block_remainders(subject: str, columns: Columns, cost: float) -> Iterator[Marked]:
    values = columns[subject]
    for block in _BLOCKS:
        rest, text = values % block, f"{subject} % {block}"
        yield Atom(f"{text} == 0", cost), rest == 0
        yield Atom(f"{text} != 0", cost), rest != 0
        yield from ((Atom(f"{text} == {n}", cost + 0.1), rest == n) for n in dict.fromkeys((1, block - 1)))
