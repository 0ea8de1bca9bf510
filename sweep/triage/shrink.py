"""Making a failing case simpler, until no single key can be."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from sweep.cases.neighbours import Knob, repaired
from sweep.model.case import Case
from sweep.model.keys import AXIS_KEYS, KEYS, Key
from sweep.model.kinds import NONE, Chain, Choice, Count, Flag, PerAxis, numbers_below
from sweep.model.line import why_invalid
from sweep.runner.check import Checked
from sweep.triage.probe import GRACE_SECONDS, Prober
from sweep.triage.slices import FIXED_KEYS, slices_of
from sweep.triage.trial import Trial

_KEYS = [key for key in KEYS.values() if key.name != "op"]

Changes = dict[str, Any]


@dataclass
class Shrunk:
    trial: Trial
    # False where the time ran out first.
    finished: bool
    seen: list[Checked]


def shrink(prober: Prober, trial: Trial, deadline: float, avoid: Callable[[Case], bool]) -> Shrunk:
    """It does not pass through the cases to `avoid`, so that it cannot slip into another bug."""
    result = Shrunk(trial, False, [])
    with prober.until(max(deadline, time.monotonic()) + GRACE_SECONDS):
        result.finished = _shrink(prober, result, deadline, avoid)
    return result


def _shrink(prober: Prober, result: Shrunk, deadline: float, avoid: Callable[[Case], bool]) -> bool:
    trial, is_stuck = result.trial, False
    tried = {(trial.case, trial.earlier)}
    while not is_stuck:
        is_stuck = True
        for move in _MOVES:
            offers = (one for changes in move(result.trial.case) for one in _changed(result.trial, changes))
            simpler = {(one.case, one.earlier): one for one in offers if not avoid(one.case)}
            fresh = [one for key, one in simpler.items() if key not in tried]
            for one, checked in zip(fresh, trial.run_each(prober, fresh), strict=True):
                tried.add((one.case, one.earlier))
                result.seen.append(checked)
                if found := trial.shows_in(checked):
                    result.trial, is_stuck = one, False
                if time.monotonic() > deadline:
                    return False
                if found:
                    break
    return True


def _changed(trial: Trial, changes: Changes) -> list[Trial]:
    """Its earlier cases change along with it, in the keys that they share."""
    if trial.own:
        changes = {key: value for key, value in changes.items() if key not in FIXED_KEYS}
    case = replace(trial.case, **changes)
    earlier = tuple(
        replace(other, **{k: v for k, v in changes.items() if getattr(other, k) == getattr(trial.case, k)})
        for other in trial.earlier
    )
    if any(map(why_invalid, (case, *earlier))) or trial.tensor not in case.tensors:
        return []
    if complexity(case) >= complexity(trial.case):
        return []
    if trial.own:
        return [replace(trial, case=job.case, own=job) for job in slices_of(trial.own, case)]
    return [replace(trial, case=case, earlier=earlier)]


def complexity(case: Case) -> tuple[int, int]:
    """The special things that it asks for, then its numbers. Every step lowers this, so shrinking ends."""
    fixed = FIXED_KEYS if case.source.supplied else ()
    given = [key for key in _KEYS if getattr(case, key.name) is not None and key.name not in fixed]
    special, sizes = zip(
        *(key.kind.complexity(case.numbers(key.name), key.default) for key in given), strict=True
    )
    return sum(special) + isinstance(case.padding, str) + len(case.features), sum(sizes)


def _leaps(case: Case) -> Iterator[Changes]:
    """Many keys at once, which spares failing calls: those are slow when they crash or hang."""
    plain = Case.of(op=case.op, size=1, kernel=1)
    groups = (Choice | Flag | Chain, Count, PerAxis)
    words, counts, geometry = (
        {key.name: getattr(plain, key.name) for key in _KEYS if isinstance(key.kind, kind)} for kind in groups
    )
    yield from (words | counts | geometry, words | counts, words | geometry, counts | geometry)
    yield from (words, counts, geometry)


def _without_fusion(case: Case) -> Iterator[Changes]:
    yield {"pre": NONE, "post": NONE}


def _simpler_value(key: Key, case: Case) -> Iterator[Changes]:
    if case.source.supplied and key.name in FIXED_KEYS:
        return
    for value in key.kind.simpler(getattr(case, key.name), key.default):
        yield from _as_it_is_and_repaired(case, key.name, value)


def _both_channels(case: Case) -> Iterator[Changes]:
    for number in numbers_below(min(case.in_channels, case.out_channels), 1):
        yield {"in_channels": number, "out_channels": number}


def _smaller_numbers(key: Key, from_last: int | None, case: Case) -> Iterator[Changes]:
    """The numbers shrink on one axis, or on all of them for None."""
    old = case.numbers(key.name)
    if getattr(case, key.name) is None or (from_last or 0) >= case.rank:
        return
    knob = Knob(key, None if from_last is None else case.rank - 1 - from_last)
    # First the key as plain numbers in the place of a word, or equal to the key that it follows.
    yield {key.name: None if key.follows else old}
    for limit in key.kind.simpler(old if knob.axis is None else (knob.value(case),), key.default):
        new = knob.turned(case, lambda n: max(-limit, min(n, limit)))  # noqa: B023
        yield from _as_it_is_and_repaired(case, key.name, new)
        if key.name == "kernel" and not case.transposed:  # the same output from a smaller input
            shorter = replace(case, kernel=new).reach
            size = tuple(n - a + b for n, a, b in zip(case.size, case.reach, shorter, strict=True))
            yield {"kernel": new, "size": size}


def _as_it_is_and_repaired(case: Case, name: str, value: Any) -> Iterator[Changes]:
    yield {name: value}
    if other := repaired(case, name, value):
        yield {key: getattr(other, key) for key in KEYS if getattr(other, key) != getattr(case, key)}


# The size comes last, as the other keys decide how small it can be.
_MOVES: list[Callable[[Case], Iterator[Changes]]] = [
    _leaps,
    _without_fusion,
    *(partial(_simpler_value, key) for key in _KEYS if isinstance(key.kind, Choice | Flag | Chain)),
    *(partial(_simpler_value, KEYS[name]) for name in ("batch", "groups")),
    _both_channels,
    *(partial(_simpler_value, key) for key in _KEYS if isinstance(key.kind, Count)),
    *(
        partial(_smaller_numbers, KEYS[name], axis)
        for name in reversed(AXIS_KEYS)
        for axis in (None, 0, 1, 2)
    ),
]
