"""`--max-elements` and `--around`: smaller and neighbouring versions of listed cases."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from math import prod

from sweep.cases.neighbours import one_step_from
from sweep.model.case import Case
from sweep.model.line import why_invalid

# A first, an inner and a last position.
_ROOMY_OUTPUT = 3


def reshaped(cases: Iterable[Case], around: bool, max_elements: int | None) -> Iterator[Case]:
    """A case may come twice."""
    for case in cases:
        if why_invalid(case):
            yield case
            continue
        yield (case := cut_down(case, max_elements))
        if around:
            yield from (cut_down(one, max_elements) for one in one_step_from(case))


def activations(case: Case) -> int:
    return max(prod(case.shapes["input"]), prod(case.shapes["grad_output"]))


def cut_down(case: Case, limit: int | None) -> Case:
    """Cuts until input and output fit. A second sample and inner positions stay as long as they can."""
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
            size = tuple(n - steps * step if place == axis else n for place, n in enumerate(case.size))
            smaller = replace(case, size=size)
            if not why_invalid(smaller) and smaller.output_size[axis] >= least_output:
                return smaller
    return None
