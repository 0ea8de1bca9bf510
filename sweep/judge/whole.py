"""Judging a result of a whole model, for which no bound can be worked out.

The model tells how much it magnifies rounding: its reference runs again with noise of a known size, and a
device may err by a few times what that noise did.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from math import inf

import numpy as np

from sweep.model.dtypes import DTYPES, QUANTIZED_DTYPES
from sweep.model.job import Array

_MARGIN = 4
# A long sum in float32 errs by this many roundings. The half types round only their results.
_OF_A_SUM, _OF_A_HALF = 32, 2
_OF_A_QUANTIZED = 2.0**-7
# One element may stand out from the usual error by this much.
_OUTLIER = 4


def noise_of(dtypes: Iterable[str]) -> float:
    """The relative size of the noise that stands for correct arithmetic in the narrowest of these."""
    return max(
        _OF_A_QUANTIZED if name in QUANTIZED_DTYPES else DTYPES[name].unit * _roundings(name)
        for name in dtypes
    )


def _roundings(dtype: str) -> int:
    return _OF_A_HALF if DTYPES[dtype].is_half else _OF_A_SUM


@dataclass(frozen=True)
class Distance:
    """Between two tensors. Both figures are infinite where the shapes or the finite places differ."""

    rms: float = 0
    largest: float = 0

    @classmethod
    @np.errstate(all="ignore")
    def between(cls, actual: Array, wanted: Array) -> "Distance":
        if actual.shape != wanted.shape or (np.isfinite(actual) != np.isfinite(wanted)).any():
            return cls(inf, inf)
        return cls.of(np.subtract(actual, wanted, dtype=np.float64))

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, values: Array) -> "Distance":
        """From zero, over the finite elements."""
        sizes = np.abs(values[np.isfinite(values)], dtype=np.float64)
        return cls(float(np.sqrt(np.mean(sizes**2))), float(sizes.max())) if sizes.size else cls()

    def __mul__(self, factor: float) -> "Distance":
        return Distance(self.rms * factor, self.largest * factor)

    def __or__(self, other: "Distance") -> "Distance":
        return Distance(max(self.rms, other.rms), max(self.largest, other.largest))

    def over(self, allowed: "Distance") -> float:
        """Up to 1 is within it."""
        pairs = ((self.rms, allowed.rms), (self.largest, allowed.largest))
        return max(own / limit if 0 < limit < inf else inf if own > limit else 0 for own, limit in pairs)


def allowed_error(truth: Array, noise: float, noisy: Array, in_its_dtype: Array | None = None) -> Distance:
    """`noisy` is the reference's result under that noise, and `in_its_dtype` its result without float64.

    Where the noise changes the result's shape, as it can in a model of speech, anything is allowed.
    """
    seen = Distance.of(truth) * noise | Distance.between(noisy, truth)
    if in_its_dtype is not None and (own := Distance.between(in_its_dtype, truth)).largest < inf:
        seen |= own
    return Distance(seen.rms, _OUTLIER * seen.largest) * _MARGIN
