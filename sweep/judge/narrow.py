"""Whether an error that the bounds allow is what narrow arithmetic leaves.

The bounds hold for the worst order of the worst terms, so on a long sum they would let garbage through. Real
rounding is small beside the tensor, unbiased, and of a size that follows from the terms.
"""

from math import sqrt

import numpy as np

from sweep.judge.reference import Expected
from sweep.model.dtypes import BFLOAT16, FLOAT16, FLOAT32
from sweep.model.job import Array
from sweep.model.notes import Fact, Note
from sweep.model.text import counted

# An error of this share of a tensor leaves fewer than three of its leading bits.
_OF_A_TENSOR = 1 / 8
# One plane or one element has too few errors to average out, so it is allowed more.
_OF_A_PART = 1 / 2
_LEAST_IN_A_PLANE = 8
# Factors in bfloat16 and Winograd's tiles in float16 err by up to this share, however short the sum is.
_SHORT_SUMS = 1 / 64
# How many times the usual error the worst element may have.
_OUTLIER = 8
# Errors of random signs do not add up to this many standard deviations.
_NO_CHANCE = 6


def may_lose_digits(expected: Expected, relative_error: float) -> bool:
    """A short way past `lost_digits` for finite values. The user's planes are each judged on their own."""
    return expected.is_arbitrary or relative_error > _OF_A_TENSOR / 2


@np.errstate(all="ignore")  # squares overflow in float64
def lost_digits(actual: Array, expected: Expected) -> Note | None:
    """For a tensor or a plane whose error is a good part of its values."""
    errors = _Errors(actual, expected)
    if share := float(errors.lost(None, _OF_A_TENSOR)):
        return Fact.LOST_DIGITS(part="the tensor", share=share)
    # Only the user's planes differ in size, so that a small one could hide among the others.
    if expected.is_arbitrary and actual.ndim > 2 and actual[0, 0].size >= _LEAST_IN_A_PLANE:
        shares = errors.lost(tuple(range(2, actual.ndim)), _OF_A_PART)
        if planes := int(np.count_nonzero(shares)):
            return Fact.LOST_DIGITS(part=counted(planes, "plane"), share=shares.max())
    return None


def is_past_excusing(actual: Array, expected: Expected) -> bool:
    """Whether a tensor fails even if a correct algorithm gave it.

    A tile may overflow on generated operands, which can lie at the end of the range on purpose.
    """
    overflowed = np.isfinite(expected.rounded) & ~np.isfinite(actual)
    if expected.is_arbitrary and not expected.has_nonfinite and overflowed.any():
        return True
    return lost_digits(actual, expected) is not None


@np.errstate(all="ignore")
def unlike_rounding(actual: Array, expected: Expected, close: Array) -> Note | None:
    """For a tensor whose error is too large or too one-sided. `close` is what correct arithmetic may give."""
    errors = _Errors(actual, expected)
    values, underflow = errors.values, expected.dtype.smallest_normal / expected.step
    excess = np.maximum(errors.beyond_noise - close / expected.step - underflow, 0)
    sizes = np.maximum(np.abs(values), errors.coherence() * errors.spread)
    # Roundings add up like a random walk, except that equal terms are rounded the same way.
    roundings = expected.terms * (1 + expected.terms * expected.repetition)
    usual = max(errors.unit * sqrt(roundings), _SHORT_SUMS)
    if (share := _ratio(_rms(excess), _rms(sizes))) > usual * (1 + 3 / sqrt(values.size)):
        return Fact.TOO_LARGE(share=share, usual=usual)
    if outliers := int(np.count_nonzero(excess > min(_OUTLIER * usual, _OF_A_PART) * sizes)):
        return Fact.OUTLIERS(elements=outliers)
    # Cutting off digits biases each term a little. A sum of one sign also loses its smallest terms.
    bias = 4 * errors.unit + usual * _ratio(_rms(values), _rms(expected.sums / expected.step))
    for pattern in (values, sizes):
        leaning = np.where(errors.beyond_noise > underflow, errors.signed, 0) * pattern
        share = _ratio(abs(leaning.sum()), np.sum(np.abs(pattern) * sizes))
        if share > bias and _is_one_sided(leaning):
            return Fact.BIASED(share=share)
    return None


class _Errors:
    """All in steps, so that channels of every scale weigh the same."""

    def __init__(self, actual: Array, expected: Expected) -> None:
        dtype, self._expected = expected.dtype, expected
        # Of the narrowest accumulator and the narrowest factors that the dtype may meet.
        self.unit = FLOAT16.unit if dtype is FLOAT16 else BFLOAT16.unit
        # The bounds have judged the infinities.
        finite = np.isfinite(actual)
        self.values = np.where(finite, expected.values, 0) / expected.step
        self.signed = np.where(finite, actual, 0) / expected.step - self.values
        scale, flushed = expected.noise(slice(0, actual.size))
        noise = np.broadcast_to(256 * FLOAT32.unit * scale + flushed + dtype.smallest_subnormal, actual.size)
        self.beyond_noise = np.maximum(np.abs(self.signed) - noise.reshape(actual.shape) / expected.step, 0)

    @property
    def spread(self) -> Array:
        return self._expected.spread / self._expected.step

    def coherence(self) -> float:
        """Neighbouring terms of one sign make the sums, and the partial sums, this many times as large."""
        return max(_ratio(_rms(self.values), _rms(self.spread)), 1)

    def lost(self, axes: tuple[int, ...] | None, allowed: float) -> Array:
        """The error of each stretch along `axes` as a share of its size, or 0 where that is `allowed`."""
        error, size = _rms(self.beyond_noise, axes), _rms(self.values, axes)
        if (error <= allowed * size).all():
            return np.zeros_like(error)
        spread = _rms(self.spread, axes)
        # Sums that cancel down to the rounding of their terms have no digits to lose, and an activation may
        # have cut them off. A few sums may be small by chance.
        is_capped = any(step.is_capped for step in self._expected.job.case.post_steps)
        has_digits = (size > 4 * self.unit * spread) & (not is_capped)
        by_chance = 4 / sqrt(self.values.size / error.size) * (self.coherence() if axes else 1)
        size = np.maximum(size, spread * np.where(has_digits, by_chance, max(by_chance, 1)))
        is_lost = (error > allowed * size) & (size > 0)
        return np.where(is_lost, error / np.where(is_lost, size, 1), 0)


def _rms(values: Array, axes: tuple[int, ...] | None = None) -> Array:
    return np.asarray(np.sqrt(np.mean(np.square(values), axes)))


def _ratio(part: float | Array, whole: float | Array) -> float:
    return float(part / whole) if whole else 0


def _is_one_sided(errors: Array) -> bool:
    """Elements with the same terms have the same error, which counts as one."""
    distinct, counts = np.unique(errors, return_counts=True)
    return bool(abs(distinct @ counts) > _NO_CHANCE * np.linalg.norm(distinct * counts))
