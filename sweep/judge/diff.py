"""The exact diff and the tolerance diff of two tensors, and a tensor's digest."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sweep.model.dtypes import Dtype
from sweep.model.job import Array

_BLOCK = 2**16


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


def compare(
    actual: Array, wanted: Array, tolerance: Tolerance, dtype: Dtype, step: float | Array = 1
) -> Diff:
    """NaN equals NaN here, and is infinitely far from any number."""
    diff = Diff()
    steps = np.broadcast_to(step, actual.shape).reshape(-1)
    actual, wanted = actual.reshape(-1), wanted.reshape(-1)
    for part in parts(actual.size):
        differs = actual[part] != wanted[part]
        if not differs.any():
            continue
        differs &= ~(np.isnan(actual[part]) & np.isnan(wanted[part]))
        target = wanted[part][differs].astype(np.float64)
        with np.errstate(all="ignore"):
            distance = nan_to_inf(np.abs(actual[part][differs] - target))
            relative = nan_to_inf(distance / np.abs(target))
        diff.n_diff += distance.size
        diff.n_over_tolerance += int(
            np.count_nonzero(distance > tolerance.allowance(target, dtype, steps[part][differs]))
        )
        diff.max_abs_diff = float(distance.max(initial=diff.max_abs_diff))
        diff.max_rel_diff = float(relative.max(initial=diff.max_rel_diff))
    return diff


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
