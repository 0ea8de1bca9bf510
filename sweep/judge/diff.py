"""The exact diff and the tolerance diff of two tensors, and a tensor's digest."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from math import isfinite

import numpy as np

from sweep.model.dtypes import Dtype
from sweep.model.job import Array
from sweep.model.kinds import Shape

_BLOCK = 2**14


@dataclass(frozen=True)
class Tolerance:
    """The user's. One that is None falls back on the dtype's default."""

    atol: float | None = None
    rtol: float | None = None

    @property
    def decides(self) -> bool:
        return self.atol is not None or self.rtol is not None

    def allowance(self, wanted: Array, dtype: Dtype, step: float | Array = 1) -> Array:
        """`step` is the scale of generated operands, which an absolute tolerance has to follow."""
        atol = dtype.atol if self.atol is None else self.atol
        rtol = dtype.rtol if self.rtol is None else self.rtol
        allowance: Array = atol * step + rtol * np.where(np.isfinite(wanted), np.abs(wanted), 0)
        return allowance


@dataclass
class Diff:
    n_diff: int = 0
    n_over_tolerance: int = 0
    max_abs_diff: float = 0.0
    max_rel_diff: float = 0.0


def parts(size: int) -> Iterator[slice]:
    """Stretches of a flattened tensor, short enough that temporaries stay small."""
    return (slice(start, start + _BLOCK) for start in range(0, size, _BLOCK))


@np.errstate(all="ignore")
def compare(
    actual: Array, wanted: Array, tolerance: Tolerance, dtype: Dtype, step: float | Array = 1
) -> Diff:
    """NaN equals NaN here, and is infinitely far from any number."""
    diff, steps, shape = Diff(), np.empty(0), actual.shape
    actual, wanted = actual.reshape(-1), wanted.reshape(-1)
    for part in parts(actual.size):
        got, target = actual[part], wanted[part]
        if not np.count_nonzero(got != target):
            continue
        steps = steps if steps.size else flattened(step, shape)
        distance, size = np.abs(np.subtract(got, target, dtype=np.float64)), np.abs(target, dtype=np.float64)
        if not isfinite(largest := distance.max()):
            is_same = (got == target) | (np.isnan(got) & np.isnan(target))
            distance, size = np.where(is_same, 0, nan_to_inf(distance)), np.where(np.isfinite(size), size, 0)
            largest = distance.max()
        diff.n_diff += int(np.count_nonzero(distance > 0))
        diff.n_over_tolerance += int(
            np.count_nonzero(distance > tolerance.allowance(size, dtype, steps[part]))
        )
        diff.max_abs_diff = max(diff.max_abs_diff, float(largest))
        diff.max_rel_diff = float(np.fmax.reduce(distance / size, initial=diff.max_rel_diff))
    return diff


def flattened(values: float | Array, shape: Shape) -> Array:
    """A value for each element of a flattened tensor, from values that broadcast to its shape."""
    if np.ndim(values) == 0 or np.shape(values) == shape:
        return np.broadcast_to(values, shape).reshape(-1)
    whole = np.empty(shape)
    whole[...] = values
    return whole.reshape(-1)


def nan_to_inf(values: Array) -> Array:
    return np.where(np.isnan(values), np.inf, values)


def digest(values: Array, has_nan: bool = True) -> str:
    """A hash of the values in C order as little-endian bytes, with -0 as 0 and all NaNs as one."""
    hasher, flat = hashlib.sha256(), values.reshape(-1)
    for part in parts(flat.size):
        block = flat[part]
        if has_nan and (nans := block != block).any():
            block = np.where(nans, block.dtype.type(np.nan), block)
        hasher.update((block + 0).astype(block.dtype.newbyteorder("<"), copy=False).data)
    return hasher.hexdigest()[:16]
