"""The conditions that rules are made of: what tends to matter to a convolution kernel."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sweep.model.keys import AXES, AXIS_KEYS, CHOICES
from sweep.triage.columns import Columns

_BLOCKS = (2, 4, 8, 16, 32, 64)
_MOST_THRESHOLDS = 80
_COUNTS = ("batch", "in_channels", "out_channels", "groups")
_WIDTHS = ("in_channels // groups", "out_channels // groups")
_REACH = "dilation_{0} * (kernel_{0} - 1)"

_RELATIONS = {
    "bias": 1.0,
    "not bias": 1.0,
    "in_channels == groups": 1.0,
    "in_channels > groups": 1.0,
    "out_channels == groups": 1.1,
    "out_channels > groups": 1.1,
    **{f"in_channels {sign} out_channels": 1.3 for sign in ("==", "!=", "<", ">")},
    "dtype in [float16, bfloat16]": 1.1,
    "dtype in [float32, float64]": 1.1,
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


def atoms_for(rank: int, columns: Columns) -> Iterator[Atom]:
    """Thresholds are the values that the cases have."""
    axes = AXES[-rank:]
    yield from (Atom(text, cost, text) for text, cost in _RELATIONS.items())
    for key, words in CHOICES.items():
        for word in words if key != "op" else ():
            yield Atom(f"{key} == {word}", 1, key)
            yield Atom(f"{key} != {word}", 1.2, key)
    for key in (*_COUNTS, *_WIDTHS):
        yield from _thresholds(key, columns, 1 if key in _COUNTS else 1.3)
        yield from _block_remainders(key, 1.3 if key in _COUNTS else 1.6)
    for key in (*AXIS_KEYS, "output_size"):
        cost = 1.2 if key == "output_size" else 1.0
        for subject in (f"{key}_{axis}" for axis in axes):
            yield from _thresholds(subject, columns, cost)
            yield from _block_remainders(subject, cost + 0.4) if key.endswith("size") else ()
        if rank > 1:
            yield from _thresholds(key, columns, cost)
            yield from _thresholds(f"max({key})", columns, cost + 0.1, (">",))
            yield from _thresholds(f"min({key})", columns, cost + 0.1, ("<",))
            yield from (Atom(f"{key}_h {sign} {key}_w", cost + 0.1, key) for sign in ("==", "!=", "<", ">"))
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


def _thresholds(
    subject: str, columns: Columns, cost: float, signs: tuple[str, ...] = (">", "<", "==")
) -> Iterator[Atom]:
    values = columns[subject]
    numbers, counts = np.unique(values[~np.isnan(values)], return_counts=True)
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
