"""Whether a result in a half type was cut off, and not rounded to the nearest value.

No bound shows that, since no element errs by more than one step. But the errors all have one direction, so
they add up over the layers of a model.
"""

import numpy as np

from sweep.judge.reference import Expected
from sweep.model.job import Array
from sweep.model.notes import Fact, Note

# In steps of the last digit, as a mean over the elements. Cutting off gives a half.
MOST_LEAN = 0.25
# Errors of random signs do not add up to this many standard deviations.
_NO_CHANCE = 6
LEAST_ERRORS = _NO_CHANCE**2


@np.errstate(all="ignore")
def one_sided_rounding(actual: Array, expected: Expected) -> Note | None:
    case, dtype = expected.job.case, expected.dtype
    # A curve is approximated, and a batch norm that is folded in scales a whole channel by its rounding.
    if not dtype.is_half or case.is_curved or case.addends(expected.tensor) not in ([], ["bias"]):
        return None
    # Elements with the same value have the same error, which counts once.
    places = np.unique(expected.values, return_index=True)[1]
    rounded, got = expected.rounded.flat[places], actual.flat[places]
    telling = np.isfinite(got - rounded) & (np.abs(rounded) >= dtype.smallest_normal)
    telling &= rounded != expected.values.flat[places]
    places, rounded, got = places[telling], rounded[telling], got[telling]
    if len(places) < LEAST_ERRORS:
        return None
    exponents = np.frexp(rounded)[1]
    errors = np.ldexp((got - rounded).astype(np.float64), dtype.precision - exponents)
    # A narrow accumulator loses the small terms of a sum of one sign, which other tests judge.
    if np.abs(errors).max() > 1 and 2 * np.median(np.abs(rounded) / expected.sums.flat[places]) > 1:
        return None
    errors, signs = np.clip(errors, -1, 1), np.sign(rounded)
    directions = {("toward zero", "away from zero"): signs, ("down", "up"): np.ones_like(signs)}
    if case.addends(expected.tensor):
        # A bias that is added to rounded sums moves all those of one size the same way, whatever their sign.
        channels = np.unravel_index(places, actual.shape)[1]
        alike = np.unique(channels * 1024 + exponents, return_inverse=True)[1]
        usual_signs = np.bincount(alike, signs) / np.bincount(alike)
        directions = {("toward zero", "away from zero"): signs - usual_signs[alike]}
    for words, pattern in directions.items():
        leaning = errors * pattern
        lean = leaning.sum() / np.square(pattern).sum()
        if abs(lean) > MOST_LEAN and abs(leaning.sum()) > _NO_CHANCE * np.linalg.norm(leaning):
            share = abs(lean) * np.mean(np.ldexp(1.0, exponents - dtype.precision) / np.abs(rounded))
            return Fact.ONE_SIDED(direction=words[int(lean > 0)], share=share)
    return None
