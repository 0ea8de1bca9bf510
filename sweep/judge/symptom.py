"""A wrong tensor in words and as a small map: where its errors lie, and what they look like."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from math import ceil

import numpy as np

from sweep.judge.bounds import bounds_of
from sweep.judge.diff import Tolerance
from sweep.judge.mistakes import find_resemblance, narrow_by_size
from sweep.judge.reference import Expected
from sweep.model.job import Array
from sweep.model.text import counted

_MAP_ROWS, _MAP_COLUMNS = 12, 48
# Errors in this share of an axis's places or less are confined; in more, some were right by chance.
_CONFINED = 0.7


@dataclass(frozen=True)
class Symptom:
    count: str
    # Empty where the errors are spread over the tensor.
    place: str
    resemblance: str | None
    picture: str
    is_a_mix_up: bool

    def __str__(self) -> str:
        if self.place:
            return f"{self.place}: {self.resemblance}" if self.resemblance else self.place
        return self.resemblance or f"{self.count} wrong, in no particular place"


def diagnose(actual: Array, expected: Expected, tolerance: Tolerance) -> Symptom | None:
    """Returns None where the values are right, or their shape is not."""
    if actual.shape != expected.values.shape or not actual.size or expected.job.case.source.sampled:
        return None
    bounds = bounds_of(expected, slice(0, actual.size))
    close, narrow = (bound.reshape(actual.shape) for bound in (bounds.close, bounds.narrow))
    with np.errstate(all="ignore"):
        distance = np.where(actual == expected.rounded, 0, np.abs(actual - expected.values))
        limit = (
            tolerance.allowance(expected.rounded, expected.dtype, expected.step)
            if tolerance.decides
            else close
        )
        errors = ~(distance <= limit)
        if expected.has_nonfinite:
            finite = np.isfinite(actual)
            errors = errors & ~(expected.taint.allowed & ~finite) | expected.taint.required & finite
        if not errors.any():
            return None
        resemblance, is_a_mix_up = find_resemblance(actual, expected, errors, close) or (None, False)
        is_noise = bool((distance <= narrow).all())
        if is_noise and not resemblance:
            resemblance = narrow_by_size(actual, expected)
    count = f"{np.count_nonzero(errors):,} of {counted(errors.size, 'element')}"
    # Rounding errors pass their bound here and there, which marks no place.
    places = [] if is_noise else list(_places(errors, expected))
    return Symptom(
        count,
        f"only {', '.join(places)}" if places else "",
        resemblance,
        _picture(errors, _axis_names(expected)),
        is_a_mix_up,
    )


def _axis_names(expected: Expected) -> tuple[str, ...]:
    case = expected.job.case
    space = ("plane", "row", "column")[-case.rank :]
    if expected.tensor == "grad_weight":
        channels = ("output channel", "input channel")[:: -1 if case.transposed else 1]
        return (*channels, *(f"kernel {name}" for name in space))
    return ("channel",) if expected.tensor == "grad_bias" else ("sample", "channel", *space)


def _places(errors: Array, expected: Expected) -> Iterator[str]:
    case, names = expected.job.case, _axis_names(expected)
    marked = [_along(errors, [axis]) for axis in range(errors.ndim)]
    on_image = expected.tensor in ("output", "grad_input")
    told = set()
    if on_image:
        image = _along(errors, space := set(range(2, errors.ndim)))
        inside = tuple(slice(n - extra) for n, extra in zip(image.shape, case.output_padding, strict=True))
        if expected.tensor == "output" and not image[inside].any():
            told |= space
            yield "the output-padding strip"
        elif all(marked[axis].mean() > _CONFINED for axis in space) and (words := _border(image, names[2:])):
            told |= space
            yield words
    grouped = int(on_image)
    groups = np.flatnonzero(marked[grouped].reshape(case.groups, -1).any(1))
    if case.groups > 1 and len(groups) == 1:
        told |= {grouped} if marked[grouped].sum() * case.groups > _CONFINED * len(marked[grouped]) else set()
        yield f"one group (group {groups[0]} of 0 to {case.groups - 1})"
    elif case.groups > 2 and list(groups) == list(range(1, case.groups)):
        told.add(grouped)
        yield "the groups after the first"
    for axis, name in enumerate(names):
        if axis not in told and (words := _stretch(marked[axis], name, errors.sum())):
            yield words


def _border(image: Array, names: tuple[str, ...]) -> str | None:
    def is_clean(part: slice) -> bool:
        return not image[(part,) * image.ndim].any()

    if min(image.shape) < 3 or not is_clean(slice(1, -1)):
        return None
    edge = "the first" if is_clean(slice(1, None)) else "the last" if is_clean(slice(-1)) else None
    return " and ".join(f"{edge} {name}" for name in names) if edge else "the border"


def _along(errors: Array, axes: Iterable[int]) -> Array:
    """Whether any element is wrong, for each place on these axes."""
    return np.asarray(errors.any(tuple(set(range(errors.ndim)) - set(axes))))


def _stretch(marked: Array, name: str, count: int) -> str | None:
    places, length = np.flatnonzero(marked), len(marked)
    first, last = places[0], places[-1]
    unbroken = last - first + 1 == len(places)
    # Many errors that all miss a few places miss them for a reason.
    if len(places) == length or (len(places) > _CONFINED * length and not (unbroken and count > 8 * length)):
        return None
    some = name if len(places) == 1 else f"{len(places)} {name}s"
    if unbroken and (first == 0 or last == length - 1):
        return f"the {'first' if first == 0 else 'last'} {some}"
    if unbroken:
        return f"{name} {first}" if first == last else f"{name}s {first} to {last}"
    if list(places) == [0, length - 1]:
        return f"the first and the last {name}"
    if len(places) > 2 and len(set(np.diff(places))) == 1:
        return f"{name}s {first}, {places[1]}, ... {last}"
    return None


def _picture(errors: Array, names: tuple[str, ...]) -> str:
    """The last two axes, or the channels where those hold one place."""
    first_two = errors.ndim > 2 and errors.shape[-2:] == (1, 1)
    shown = [0, 1] if first_two else list(range(errors.ndim))[-2:]
    grid = np.atleast_2d(_along(errors, shown))
    steps = ceil(len(grid) / _MAP_ROWS), ceil(grid.shape[1] / _MAP_COLUMNS)
    for axis, step in enumerate(steps):
        grid = np.logical_or.reduceat(grid, range(0, grid.shape[axis], step), axis)
    heading = " by ".join(counted(errors.shape[axis], names[axis]) for axis in shown)
    scale = f", {steps[0]}x{steps[1]} to a mark" if max(steps) > 1 else ""
    lines = ("".join("X" if wrong else "." for wrong in row) for row in grid)
    return "\n".join([f"X where any element is wrong, over {heading}{scale}:", *lines])
