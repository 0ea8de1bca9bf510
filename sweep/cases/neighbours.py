"""The cases near a given one."""

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from math import prod
from typing import Any

from sweep.cases.stable_random import StableRandom
from sweep.model.case import Case
from sweep.model.keys import AXIS_KEYS, KEYS, RANKS, Key
from sweep.model.kinds import Shape
from sweep.model.line import why_invalid

_CHANNELS = ("in_channels", "out_channels")


def work_of(case: Case) -> int:
    """Roughly its time: the products, or the elements where those weigh more."""
    positions = max(case.batch, 1) * prod(case.size if case.transposed else case.output_size)
    return max(positions * prod(case.shapes["weight"]) // 20, case.elements)


def has_terms(case: Case) -> bool:
    """False where every window lies in the padding, so that nearly any kernel passes."""
    wide, narrow = case.sides
    return all(
        any(
            0 <= window * stride + tap * dilation - pad < length
            for window in range(count)
            for tap in range(taps)
        )
        for length, count, taps, stride, dilation, pad in zip(
            wide, narrow, case.kernel, case.stride, case.dilation, case.leading_pads, strict=True
        )
    )


def in_other_ranks(case: Case) -> Iterator[Case]:
    """The case for the op's other ranks: without its first axes, or with more axes that change nothing."""
    axes = {name: old for name in AXIS_KEYS if isinstance(old := getattr(case, name), tuple)}
    plain = Case.of(op="conv3d", size=1, kernel=1)
    for op, rank in RANKS.items():
        if op != case.op and op[:-2] == case.op[:-2]:
            lifted = {name: (plain.numbers(name) + old)[-rank:] for name, old in axes.items()}
            yield replace(case, op=op, **lifted)


def one_step_from(case: Case) -> Iterator[Case]:
    """One key a step up or down: channels by a whole group, and groups to the next that divides them."""
    changes: list[tuple[str, Any]] = []
    keys = sorted(_numeric_keys(case), key=lambda key: key.name in AXIS_KEYS)
    for step, key in itertools.product((-1, 1), keys):
        old = case.numbers(key.name)
        if key.name == "groups":
            counts = range(
                old + step, min(case.in_channels, case.out_channels, 2**20) + 1 if step > 0 else 0, step
            )
            new = [next((n for n in counts if not case.in_channels % n and not case.out_channels % n), old)]
        elif key.name in AXIS_KEYS:
            new = [on_axis(old, axis, lambda n: n + step) for axis in (None, *range(case.rank))]  # noqa: B023
        else:
            new = [old + step * case.groups if key.name in _CHANNELS else max(old + step, 1)]
        changes += [(key.name, value) for value in new]
    return _distinct(case, (replace(case, **{name: value}) for name, value in changes))


def along_each_key(case: Case, numbers: Sequence[int] = ()) -> Iterator[Case]:
    """One key changed, to each of its usual values. With `numbers`, only to those and the ones beside."""
    changes = [] if numbers else [(key.name, word) for key in _word_keys(case) for word in _words(key, case)]
    for key in _numeric_keys(case):
        for number in sorted({n + step for n in numbers for step in (-1, 0, 1)} or set(key.kind.usual)):
            axes = range(case.rank) if key.name in AXIS_KEYS else [None]
            changes += [(key.name, _with_number(case, key.name, axis, number)) for axis in axes]
    return _distinct(case, (repaired(case, name, value) for name, value in changes))


def at_random(case: Case, rng: StableRandom, names: Collection[str] = ()) -> Case | None:
    """One key changed: one that an expression with these names reads, if there are any."""
    numeric = _numeric_keys(case)
    geometry = [key for key in numeric if key.name in AXIS_KEYS]
    # Geometry has the most to tell, so it is picked most often.
    keys = [*_word_keys(case), *numeric, *numeric, *geometry]
    read = [key for key in keys if any(name.startswith(key.name) for name in names)]
    key = rng.pick(read or (geometry if names else keys))
    if key not in numeric or (key.kind.words and not case.transposed and not rng.below(8)):
        changed = repaired(case, key.name, rng.pick(_words(key, case)))
        return next(_distinct(case, [changed]), None)
    # All axes change together too, as most layers are square.
    axis = rng.pick([*range(case.rank), None]) if key in geometry else None
    old = case.numbers(key.name)
    near = (old[axis or 0] if key in geometry else old) + rng.pick((-1, 1, -2, 2, -8, 8, 16))
    is_usual = near < 9 or max(key.kind.usual) > 9
    number = near if not rng.below(4) and is_usual else rng.pick(key.kind.usual)
    if key.name in _CHANNELS and not rng.below(4):
        changed = repaired(replace(case, in_channels=number), "out_channels", number)
    else:
        changed = repaired(case, key.name, _with_number(case, key.name, axis, number))
    return next(_distinct(case, [changed]), None)


def on_axis(old: Shape, axis: int | None, change: Callable[[int], int]) -> Shape:
    """With one axis changed, or all of them for None."""
    return tuple(change(n) if axis in (None, place) else n for place, n in enumerate(old))


def _with_number(case: Case, name: str, axis: int | None, number: int) -> Any:
    return on_axis(case.numbers(name), axis, lambda _: number) if name in AXIS_KEYS else number


def _keys_in_play(case: Case) -> list[Key]:
    return [
        key for key in KEYS.values() if key.name != "op" and (not key.feature or key.feature in case.features)
    ]


def _numeric_keys(case: Case) -> list[Key]:
    return [key for key in _keys_in_play(case) if key.kind.column_type is int and key.kind.usual]


def _word_keys(case: Case) -> list[Key]:
    return [key for key in _keys_in_play(case) if key.kind.column_type is not int]


def _words(key: Key, case: Case) -> Sequence[Any]:
    """Those that its device is known to understand."""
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
    case = replace(case, in_channels=inputs, out_channels=outputs, bias=case.bias or value == "bias")
    if case.grads == "bias" and not case.bias:
        case = replace(case, grads="all")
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
