"""Smaller and neighbouring versions of a listed case."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from math import prod

from sweep.model.case import Case
from sweep.model.keys import AXIS_KEYS
from sweep.model.validity import why_invalid

# A first, an inner and a last position.
_ROOMY_OUTPUT = 3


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
