"""Making a failing case simpler, until no single key can be."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from sweep.model.case import Case
from sweep.model.keys import AXIS_KEYS, CHOICES, DEFAULTS
from sweep.model.line import why_invalid
from sweep.runner.check import Sighting
from sweep.triage.probe import Prober
from sweep.triage.trial import Trial

# Up to here every smaller number is tried, since a bug at 17 channels may spare 18 to 32.
_ALL_BELOW = 72
_WORD_KEYS = (*(key for key in CHOICES if key != "op"), "bias", "seed")

Changes = dict[str, Any]


@dataclass
class Shrunk:
    trial: Trial
    # False where the time ran out first.
    finished: bool
    seen: list[Sighting]


def shrink(prober: Prober, trial: Trial, deadline: float, avoid: Callable[[Case], bool]) -> Shrunk:
    """It does not pass through the cases to `avoid`, so that it cannot slip into another bug."""
    result, tried = Shrunk(trial, False, []), {(trial.case, trial.company)}
    while not result.finished:
        result.finished = True
        for move in _MOVES:
            offers = (_changed(result.trial, changes) for changes in move(result.trial.case))
            simpler = {(one.case, one.company): one for one in offers if one and not avoid(one.case)}
            fresh = [one for key, one in simpler.items() if key not in tried]
            for one, sighting in zip(fresh, trial.run_each(prober, fresh), strict=True):
                tried.add((one.case, one.company))
                result.seen.append(sighting)
                if found := trial.shows_in(sighting):
                    result.trial, result.finished = one, False
                if time.monotonic() > deadline:
                    return replace(result, finished=False)
                if found:
                    break
    return result


def _changed(trial: Trial, changes: Changes) -> Trial | None:
    """Its company changes along with it, in the keys that they share."""
    case = replace(trial.case, **changes)
    company = tuple(
        replace(other, **{k: v for k, v in changes.items() if getattr(other, k) == getattr(trial.case, k)})
        for other in trial.company
    )
    if any(map(why_invalid, (case, *company))) or trial.tensor not in case.tensors:
        return None
    return replace(trial, case=case, company=company) if complexity(case) < complexity(trial.case) else None


def complexity(case: Case) -> tuple[int, int, bool]:
    """First the features that it uses, then its numbers. Every step lowers this, so shrinking ends."""
    features = sum(getattr(case, key) != DEFAULTS[key] for key in _WORD_KEYS) + isinstance(case.padding, str)
    features += sum(map(bool, case.leading_pads))
    axes = (*case.size, *case.kernel, *case.stride, *case.dilation, *case.leading_pads, *case.output_padding)
    numbers = sum(axes) + abs(case.batch - 1) + case.in_channels + case.out_channels + case.groups + case.seed
    return features, numbers, case.fill == "uniform"


def _below(value: int, least: int) -> list[int]:
    steps = (2**power for power in range(value.bit_length()))
    far = {number for step in steps for number in (step - 1, step, step + 1, value - step, value // step)}
    return sorted(number for number in {*range(min(value, _ALL_BELOW)), *far} if least <= number < value)


def _leaps(case: Case) -> Iterator[Changes]:
    """Many keys at once, which spares failing calls: those are slow when they crash or hang."""
    ones, zeros = (1,) * case.rank, (0,) * case.rank
    words = {key: DEFAULTS[key] for key in _WORD_KEYS}
    counts = dict.fromkeys(("batch", "in_channels", "out_channels", "groups"), 1)
    geometry = {key: zeros if key.endswith("padding") else ones for key in AXIS_KEYS}
    yield from (words | counts | geometry, words | counts, words | geometry, counts | geometry)
    yield from (words, counts, geometry)


def _word(key: str) -> Callable[[Case], Iterator[Changes]]:
    def move(case: Case) -> Iterator[Changes]:
        yield {key: DEFAULTS[key]}
        if key == "fill":
            yield {key: "normal"}
        elif key == "bias":
            yield {key: False, "grads": "all"}
        elif key == "seed":
            yield from ({key: seed} for seed in _below(case.seed, 1))

    return move


def _count(key: str) -> Callable[[Case], Iterator[Changes]]:
    return lambda case: ({key: number} for number in _below(getattr(case, key), 1) or [1])


def _groups(case: Case) -> Iterator[Changes]:
    """Fewer groups of the same width."""
    widths = {key: getattr(case, key) // case.groups for key in ("in_channels", "out_channels")}
    for groups in _below(case.groups, 1):
        yield {"groups": groups} | {key: width * groups for key, width in widths.items()}


def _both_channels(case: Case) -> Iterator[Changes]:
    for number in _below(min(case.in_channels, case.out_channels), 1):
        yield {"in_channels": number, "out_channels": number}


def _axis(key: str, axis: int | None) -> Callable[[Case], Iterator[Changes]]:
    """One axis, counted from the last, or all of them."""

    def move(case: Case) -> Iterator[Changes]:
        old = case.numbers(key)
        places = range(case.rank) if axis is None else range(case.rank)[::-1][axis : axis + 1]
        if key == "padding":
            yield {key: old}
        for number in _below(max((old[place] for place in places), default=0), int("padding" not in key)):
            new = tuple(min(n, number) if place in places else n for place, n in enumerate(old))
            yield {key: new}
            yield from _made_valid(case, {key: new})

    return move


def _made_valid(case: Case, changes: Changes) -> Iterator[Changes]:
    """With the other key that would otherwise stand in the way."""
    new = replace(case, **changes)
    if not why_invalid(new):
        if "kernel" in changes and not case.transposed:  # the same output from a smaller input
            yield changes | {
                "size": tuple(n - a + b for n, a, b in zip(case.size, case.reach, new.reach, strict=True))
            }
        return
    limits = map(max, new.stride, new.dilation)
    yield changes | {
        "output_padding": tuple(min(n, top - 1) for n, top in zip(new.output_padding, limits, strict=True))
    }
    if "padding" in changes:
        yield changes | {
            "size": tuple(max(n, r - sum(p)) for n, r, p in zip(new.size, new.reach, new.pads, strict=True))
        }


_MOVES: list[Callable[[Case], Iterator[Changes]]] = [
    _leaps,
    *map(_word, _WORD_KEYS),
    _count("batch"),
    _groups,
    _both_channels,
    *map(_count, ("groups", "in_channels", "out_channels")),
    *(
        _axis(key, axis)
        for key in ("output_padding", "dilation", "stride", "padding", "kernel", "size")
        for axis in (None, 0, 1, 2)
    ),
]
