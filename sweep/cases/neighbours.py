"""The cases near a given one."""

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any, NamedTuple

from sweep.cases.stable_random import StableRandom
from sweep.model.case import Case
from sweep.model.keys import AXIS_KEYS, KEYS, RANKS, Key
from sweep.model.line import why_invalid

_CHANNELS = ("in_channels", "out_channels")


def work_of(case: Case) -> int:
    """A rough measure of its time: the products, or the elements where those weigh more."""
    positions = max(case.batch, 1) * prod(case.size if case.transposed else case.output_size)
    return max(positions * prod(case.shapes["weight"]) // 20, case.elements)


def in_other_ranks(case: Case) -> Iterator[Case]:
    """The case for the op's other ranks: without its first axes, or with more axes that change nothing."""
    axes = {name: old for name in AXIS_KEYS if isinstance(old := getattr(case, name), tuple)}
    plain = Case.of(op="conv3d", size=1, kernel=1)
    for op, rank in RANKS.items():
        if op != case.op and op[:-2] == case.op[:-2]:
            lifted = {name: (plain.numbers(name) + old)[-rank:] for name, old in axes.items()}
            yield replace(case, op=op, **lifted)


class Knob(NamedTuple):
    """One number or word of a case. Every way from a case to its neighbours turns these."""

    key: Key
    # For a key with a number for each axis: one of them, or None for all together.
    axis: int | None = None

    def value(self, case: Case) -> Any:
        value = case.numbers(self.key.name)
        return value[self.axis or 0] if self.key.name in AXIS_KEYS else value

    def turned(self, case: Case, change: Callable[[Any], Any]) -> Any:
        """The key's whole new value."""
        old = case.numbers(self.key.name)
        if self.key.name not in AXIS_KEYS:
            return change(old)
        return tuple(change(n) if self.axis in (None, place) else n for place, n in enumerate(old))

    def set(self, case: Case, value: Any) -> Case | None:
        """The valid case in which it has this value, with other keys moved as far as that takes."""
        whole = value if isinstance(value, str) else self.turned(case, lambda _: value)
        return repaired(case, self.key.name, whole)


def knobs_of(key: Key, case: Case) -> list[Knob]:
    return [Knob(key, axis) for axis in (None, *(range(case.rank) if key.name in AXIS_KEYS else ()))]


def one_step_from(case: Case) -> Iterator[Case]:
    """One key goes a step up or down: channels by a whole group, and groups to the next that divides them."""

    def stepped(name: str, step: int, old: int) -> int:
        if name == "groups":
            counts = range(
                old + step, min(case.in_channels, case.out_channels, 2**20) + 1 if step > 0 else 0, step
            )
            return next((n for n in counts if not case.in_channels % n and not case.out_channels % n), old)
        if name in _CHANNELS:
            return old + step * case.groups
        return old + step if name in AXIS_KEYS else max(old + step, 1)

    keys = sorted(_numeric_keys(case), key=lambda key: key.name in AXIS_KEYS)
    return _distinct(
        case,
        (
            replace(case, **{key.name: knob.turned(case, partial(stepped, key.name, step))})
            for step, key in itertools.product((-1, 1), keys)
            for knob in knobs_of(key, case)
        ),
    )


def along_each_key(case: Case) -> Iterator[Case]:
    """One key goes to each of its usual values."""
    words = (Knob(key).set(case, one) for key in _word_keys(case) for one in _words(key, case))
    others = (
        knob.set(case, number)
        for key in _numeric_keys(case)
        for number in sorted(set(key.kind.usual))
        for knob in knobs_of(key, case)[-case.rank :]
    )
    return _distinct(case, itertools.chain(words, others))


def at_random(case: Case, rng: StableRandom, names: Collection[str] = ()) -> Case | None:
    """One key changes: one that an expression with these names reads, if there are any."""
    numeric = _numeric_keys(case)
    geometry = [key for key in numeric if key.name in AXIS_KEYS]
    # Geometry has the most to tell, so it is picked most often.
    keys = [*_word_keys(case), *numeric, *numeric, *geometry]
    read = [key for key in keys if any(name.startswith(key.name) for name in names)]
    key = rng.pick(read or (geometry if names else keys))
    if key not in numeric or (key.kind.words and not case.transposed and not rng.below(8)):
        return next(_distinct(case, [Knob(key).set(case, rng.pick(_words(key, case)))]), None)
    # All axes change together too, as most layers are square.
    knob = Knob(key, rng.pick([*range(case.rank), None]) if key in geometry else None)
    near = knob.value(case) + rng.pick((-1, 1, -2, 2, -8, 8, 16))
    is_usual = near < 9 or max(key.kind.usual) > 9
    number = near if not rng.below(4) and is_usual else rng.pick(key.kind.usual)
    if key.name in _CHANNELS and not rng.below(4):
        return next(
            _distinct(case, [repaired(replace(case, in_channels=number), "out_channels", number)]), None
        )
    return next(_distinct(case, [knob.set(case, number)]), None)


def _keys_in_play(case: Case) -> list[Key]:
    return [
        key for key in KEYS.values() if key.name != "op" and (not key.feature or key.feature in case.features)
    ]


def _numeric_keys(case: Case) -> list[Key]:
    return [key for key in _keys_in_play(case) if key.kind.column_type is int and key.kind.usual]


def _word_keys(case: Case) -> list[Key]:
    return [key for key in _keys_in_play(case) if key.kind.column_type is not int]


def _words(key: Key, case: Case) -> Sequence[Any]:
    """The key's words that the case's device is known to understand."""
    words = key.kind.words if key.kind.column_type is int else key.kind.usual or key.kind.words
    return [word for word in words if key.features_of(word) <= case.features]


def _distinct(case: Case, others: Iterable[Case | None]) -> Iterator[Case]:
    """The valid ones that need no more features than the case does, so that its device understands them."""
    found = dict.fromkeys(filter(None, others))
    return (one for one in found if one != case and not why_invalid(one) and one.features <= case.features)


def repaired(old: Case, key: str, value: Any) -> Case | None:
    """With one key changed, and the others moved as far as it takes to be valid."""
    case = replace(old, **{key: value})
    if min(case.groups, case.in_channels, case.out_channels, *case.stride, *case.dilation) < 1:
        return None
    if key == "groups":
        widths = {name: getattr(old, name) // old.groups for name in _CHANNELS}
        case = replace(case, **{name: width * case.groups for name, width in widths.items()})
    inputs, outputs = (-(-n // case.groups) * case.groups for n in (case.in_channels, case.out_channels))
    needs_a_bias = (key == "grads" and "bias" in value) or (key, value) == ("bias_layout", "strided")
    case = replace(case, in_channels=inputs, out_channels=outputs, bias=case.bias or needs_a_bias)
    if not case.bias:
        case = replace(case, grads="all" if "bias" in case.grads else case.grads, bias_layout="contiguous")
    if not (case.is_quantized and "add" in case.post_ops):
        case = replace(case, addend_quantization="output")
    if key == "dtype" and case.dtype != old.dtype and old.is_quantized:
        # The same place in the other range, or no quantization at all.
        moved = old.zero_point + (128 if case.dtype == "uint8" else -128)
        case = (
            replace(case, zero_point=moved)
            if case.is_quantized
            else replace(case, zero_point=0, scales="tensor")
        )
    if case.padding == "same" and max(case.stride) > 1:
        case = (
            replace(case, stride=(1,) * case.rank)
            if key == "padding"
            else replace(case, padding=old.leading_pads)
        )
    if key != "output_padding":
        tops = map(max, case.stride, case.dilation)
        case = replace(
            case,
            output_padding=tuple(min(n, top - 1) for n, top in zip(case.output_padding, tops, strict=True)),
        )
    if key != "size":
        # How many more elements of input give one more of output.
        axes = zip(case.size, case.output_size, case.stride, strict=True)
        grown = (
            n + (-((out - 1) // s) if case.transposed else (1 - out) * s) if out < 1 else n
            for n, out, s in axes
        )
        case = replace(case, size=tuple(grown))
    return None if why_invalid(case) else case
