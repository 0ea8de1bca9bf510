"""The cases near a given one."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from math import prod
from typing import Any

from sweep.cases.stable_random import StableRandom
from sweep.model.case import Case
from sweep.model.keys import AXIS_KEYS, CHOICES, PADDING_WORDS, RANKS
from sweep.model.line import why_invalid

# A first, an inner and a last position.
_ROOMY_OUTPUT = 3
_AROUND_BLOCKS = (7, 8, 9, 12, 15, 16, 17, 20, 23, 24, 25, 31, 32, 33, 40, 48, 63, 64, 65, 96, 128, 129)
_NUMBERS: dict[str, tuple[int, ...]] = {
    "batch": (1, 2, 3, 4, 1, 2, 5, 8, 15, 16, 17, 32, 33, 64, 65),
    "groups": (1, 2, 3, 4, 1, 2, 5, 6, 8, 16, 17, 24, 32),
    "in_channels": (1, 2, 3, 4, 5, 6, 1, 2, 3, 4, *_AROUND_BLOCKS),
    "out_channels": (1, 2, 3, 4, 5, 6, 1, 2, 3, 4, *_AROUND_BLOCKS),
    "size": (*range(1, 15), *_AROUND_BLOCKS[4:]),
    "kernel": (1, 2, 3, 4, 5, 1, 3, 6, 7),
    "stride": (1, 2, 3, 4, 1, 2, 5),
    "padding": (0, 1, 2, 3, 0, 1, 4, 5, 7),
    "output_padding": (0, 1, 2, 3),
    "dilation": (1, 2, 3, 4, 1, 2),
}
_WORDS: dict[str, Sequence[Any]] = {key: words for key, words in CHOICES.items() if key != "op"}


def reshaped(cases: Iterable[Case], around: bool, max_elements: int | None) -> Iterator[Case]:
    """A case may come twice."""
    for case in cases:
        if why_invalid(case):
            yield case
            continue
        yield (case := cut_down(case, max_elements))
        yield from (cut_down(one, max_elements) for one in (neighbours(case) if around else ()))


def activations(case: Case) -> int:
    return max(prod(case.shapes["input"]), prod(case.shapes["grad_output"]))


def cut_down(case: Case, limit: int | None) -> Case:
    """Until its input and its output fit. It keeps a second sample and inner positions as long as it can."""
    if limit is None:
        return case
    for least_batch, least_output in ((2, _ROOMY_OUTPUT), (1, _ROOMY_OUTPUT), (1, 1)):
        if activations(case) > limit and case.batch > least_batch:
            case = replace(case, batch=max(least_batch, limit // (activations(case) // case.batch)))
        while activations(case) > limit and (smaller := _shorter(case, least_output)):
            case = smaller
    return case


def _shorter(case: Case, least_output: int) -> Case | None:
    """Its longest axis that can spare some, by whole strides, which keeps the remainder."""
    for axis in sorted(range(case.rank), key=lambda axis: -case.size[axis]):
        step = 1 if case.transposed else case.stride[axis]
        for steps in (max(case.size[axis] // step // 8, 1), 1):
            size = tuple(n - steps * step * (place == axis) for place, n in enumerate(case.size))
            smaller = replace(case, size=size)
            if not why_invalid(smaller) and smaller.output_size[axis] >= least_output:
                return smaller
    return None


def neighbours(case: Case) -> Iterator[Case]:
    """One key a step up or down: channels by a whole group, and groups to the next that divides them."""
    changes: list[tuple[str, object]] = []
    for step in (-1, 1):
        changes += [("batch", max(case.batch + step, 1))]
        changes += [(key, getattr(case, key) + step * case.groups) for key in ("in_channels", "out_channels")]
        counts = range(
            case.groups + step, min(case.in_channels, case.out_channels, 2**20) + 1 if step > 0 else 0, step
        )
        fitting = (n for n in counts if not case.in_channels % n and not case.out_channels % n)
        changes += [("groups", next(fitting, case.groups))]
        for key in AXIS_KEYS:
            old = case.numbers(key)
            for axis in (None, *range(case.rank)):
                changes += [(key, tuple(n + step * (axis in (None, place)) for place, n in enumerate(old)))]
    found = dict.fromkeys(replace(case, **{key: value}) for key, value in changes)  # type: ignore[arg-type]
    return (one for one in found if one != case and not why_invalid(one))


_WORDS |= {"bias": (False, True), "fill": [fill for fill in CHOICES["fill"] if fill != "ones"]}
# Geometry has the most to tell, and a key for each axis.
_KEYS = (*_WORDS, *_NUMBERS, *_NUMBERS, *AXIS_KEYS)


def work_of(case: Case) -> int:
    """Roughly its time: the products, or the elements where those weigh more."""
    positions = max(case.batch, 1) * prod(case.size if case.transposed else case.output_size)
    return max(positions * prod(case.shapes["weight"]) // 20, case.elements)


def has_terms(case: Case) -> bool:
    """False where every window lies in the padding, so that nearly any kernel passes."""
    wide, narrow = (case.output_size, case.size) if case.transposed else (case.size, case.output_size)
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
    """For the op's 1d, 2d and 3d kin: without its first axes, or with more that change nothing."""
    for op, rank in RANKS.items():
        if op != case.op and op[:-2] == case.op[:-2]:
            axes = {key: getattr(case, key) for key in AXIS_KEYS if isinstance(getattr(case, key), tuple)}
            lifted = {key: ((int("padding" not in key),) * rank + old)[-rank:] for key, old in axes.items()}
            yield replace(case, op=op, **lifted)


def along_each_key(case: Case, numbers: Sequence[int] = ()) -> Iterator[Case]:
    """One key changed, to each of its usual values. With `numbers`, only to those and the ones beside."""
    changes: list[tuple[str, Any]] = []
    if not numbers:
        changes += [(key, word) for key, words in _WORDS.items() for word in words]
    for key, usual in _NUMBERS.items():
        for number in sorted({n + step for n in numbers for step in (-1, 0, 1)} or set(usual)):
            places = range(case.rank) if key in AXIS_KEYS else [None]
            changes += [(key, _with_number(case, key, place, number)) for place in places]
    found = (_repaired(case, key, value) for key, value in changes)
    return iter(dict.fromkeys(one for one in found if one and one != case))


def at_random(case: Case, rng: StableRandom, names: Collection[str] = ()) -> Case | None:
    """One key changed: one that an expression with these names reads, if there are any."""
    read = [key for key in _KEYS if any(name.startswith(key) for name in names)]
    key = rng.pick(read or (AXIS_KEYS if names else _KEYS))
    if key in _WORDS:
        return _repaired(case, key, rng.pick(_WORDS[key]))
    if key == "padding" and not case.transposed and not rng.below(8):
        return _repaired(case, key, rng.pick(PADDING_WORDS))
    # All axes together too, as most layers are square.
    place = rng.pick([*range(case.rank), None]) if key in AXIS_KEYS else None
    old: Any = case.numbers(key)
    near = (old[place or 0] if key in AXIS_KEYS else old) + rng.pick((-1, 1, -2, 2, -8, 8, 16))
    number = near if not rng.below(4) and (key not in AXIS_KEYS[1:] or near < 9) else rng.pick(_NUMBERS[key])
    if key.endswith("channels") and not rng.below(4):
        return _repaired(replace(case, in_channels=number), "out_channels", number)
    return _repaired(case, key, _with_number(case, key, place, number))


def _with_number(case: Case, key: str, place: int | None, number: int) -> Any:
    if key not in AXIS_KEYS:
        return number
    old = case.numbers(key)
    return tuple(number if place in (None, axis) else value for axis, value in enumerate(old))


def _repaired(old: Case, key: str, value: Any) -> Case | None:
    """With the other keys moved as far as it takes to be valid."""
    case = replace(old, **{key: value})
    if min(case.groups, case.in_channels, case.out_channels, *case.stride, *case.dilation) < 1:
        return None
    if key == "groups":
        widths = {name: getattr(old, name) // old.groups for name in ("in_channels", "out_channels")}
        case = replace(case, **{name: width * case.groups for name, width in widths.items()})
    inputs, outputs = (-(-n // case.groups) * case.groups for n in (case.in_channels, case.out_channels))
    case = replace(case, in_channels=inputs, out_channels=outputs, bias=case.bias or value == "bias")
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
