"""The conditions that rules are made of: what tends to matter to a convolution kernel."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from sweep.model.keys import KEYS, Key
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
    # Whether the sums of a gradient, and of the output, have more than one term.
    "batch * max(output_size) > 1": 1.4,
    "in_channels // groups * max(kernel) > 1": 1.4,
    "dtype in [float16, bfloat16]": 1.1,
    "dtype in [float32, float64]": 1.1,
    "dtype in [int8, uint8]": 0.9,
    "padding_mode in [same_upper, same_lower]": 0.9,
    "padding_mode == same_upper": 1.0,
    "padding_mode == same_lower": 1.0,
    "fill in [normal, uniform]": 1.0,
    "grads in [all, input]": 1.5,
    "grads in [all, weight]": 1.5,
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
    # What it measures, so that like atoms can be told.
    subject: str


def atoms_for(rank: int, columns: Columns, keys: Iterable[Key] = KEYS.values()) -> Iterator[Atom]:
    """Thresholds are the values that the cases have."""
    axes = AXES[-rank:]
    yield from (Atom(text, cost, text) for text, cost in _RELATIONS.items())
    for key in keys:
        name, kind = key.name, key.kind
        if isinstance(kind, Choice) and name != "op":
            for word in kind.words:
                yield from (Atom(f"{name} == {word}", 1, name), Atom(f"{name} != {word}", 1.2, name))
        elif isinstance(kind, Chain):
            yield from (Atom(f"{name} == {NONE}", 1.1, name), Atom(f"{name} != {NONE}", 1.1, name))
            for word in kind.words:
                yield from (Atom(f"{word} in {name}", 1, word), Atom(f"{word} not in {name}", 1.2, word))
        elif isinstance(kind, Flag):
            yield from (Atom(name, 1, name), Atom(f"not {name}", 1, name))
        elif isinstance(kind, Count) and kind.usual:
            yield from _thresholds(name, columns, 1)
            yield from _block_remainders(name, 1.3) if kind.in_blocks else ()
        elif isinstance(kind, PerAxis):
            yield from _on_axes(name, rank, columns, 1, kind.in_blocks)
        if key.follows:
            pairs = [
                (name, key.follows),
                *zip(key.columns(rank), KEYS[key.follows].columns(rank), strict=True),
            ]
            yield from (Atom(f"{own} {sign} {other}", 1, own) for own, other in pairs for sign in _SIGNS)
    for width in _WIDTHS:
        yield from (*_thresholds(width, columns, 1.3), *_block_remainders(width, 1.6))
    for length in _sum_lengths(rank):
        yield from _thresholds(length, columns, 1.5, (">", "<"), least=_LONG_SUM)
        yield from _block_remainders(length, 1.9)
    yield from _on_axes("output_size", rank, columns, 1.2, in_blocks=True)
    yield from (
        Atom(f"{key} % 2 == {rest}", 1.5, key) for key in ("kernel", "output_size") for rest in (0, 1)
    )
    for axis in axes:
        for left, right in _PAIRS_ON_AN_AXIS:
            for sign in (">", ">=", "==", "!=", "<", "<="):
                text = f"{left} {sign} {right}".format(axis)
                yield Atom(text, 1.3 + 0.3 * (right == _REACH), left.format(axis))
        for subject in (text.format(axis) for text in _REMAINDERS_ON_AN_AXIS):
            yield from (
                Atom(f"{subject} {test}", 1.3 + len(subject) / 150, subject) for test in ("== 0", "!= 0")
            )


def _sum_lengths(rank: int) -> list[str]:
    """A kernel that works as a matrix product cuts these into blocks, and a narrow sum fails by them."""
    taps, positions = (" * ".join(axis_names(name, rank)) for name in ("kernel", "output_size"))
    return [*(f"{width} * {taps}" for width in _WIDTHS), f"batch * {positions}"]


def _on_axes(name: str, rank: int, columns: Columns, cost: float, in_blocks: bool) -> Iterator[Atom]:
    for subject in axis_names(name, rank):
        yield from _thresholds(subject, columns, cost)
        yield from _block_remainders(subject, cost + 0.4) if in_blocks else ()
    if rank > 1:
        yield from _thresholds(name, columns, cost)
        yield from _thresholds(f"max({name})", columns, cost + 0.1, (">",))
        yield from _thresholds(f"min({name})", columns, cost + 0.1, ("<",))
        yield from (Atom(f"{name}_h {sign} {name}_w", cost + 0.1, name) for sign in _SIGNS)


def _thresholds(
    subject: str,
    columns: Columns,
    cost: float,
    signs: tuple[str, ...] = (">", "<", "=="),
    least: float = -np.inf,
) -> Iterator[Atom]:
    values = columns[subject]
    numbers, counts = np.unique(values[values >= least], return_counts=True)
    for number in sorted(map(int, numbers[np.argsort(-counts, kind="stable")[:_MOST_THRESHOLDS]])):
        if "==" in signs:
            yield Atom(f"{subject} == {number}", cost + 0.05 * (number > 1), subject)
            yield Atom(f"{subject} != {number}", cost + 0.6, subject)
        if ">" in signs and number:
            bound = f">= {number}" if number > 2 else f"> {number - 1}"
            yield Atom(f"{subject} {bound}", cost, subject)
        if "<" in signs:
            yield Atom(f"{subject} <= {number}", cost + 0.1, subject)


def _block_remainders(subject: str, cost: float) -> Iterator[Atom]:
    for block in _BLOCKS:
        for test in dict.fromkeys(("== 0", "!= 0", "== 1", f"== {block - 1}")):
            yield Atom(
                f"{subject} % {block} {test}", cost + 0.1 * (test[-2:] != " 0"), f"{subject} % {block}"
            )
