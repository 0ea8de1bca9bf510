"""How far each element may lie from the reference. docs/judging.md gives the formulas and their basis."""

from collections.abc import Callable
from dataclasses import dataclass
from math import isfinite, sqrt
from typing import Any

import numpy as np

from sweep.judge.diff import nan_to_inf, parts
from sweep.judge.reference import Expected
from sweep.model.caching import once
from sweep.model.dtypes import BFLOAT16, FLOAT32, FLOAT64
from sweep.model.job import Array
from sweep.model.steps import BORDERS

# On whole numbers a misplaced term moves a sum by 1 or more; Winograd and FFT kernels err by far less.
WHOLE_NUMBER_SLACK = 0.25
# Two curves can differ by less than that, so the exact sums that they get are allowed less.
_SLACK_BEFORE_A_CURVE = 1 / 256
# Two factors, each cut to bfloat16 by truncation, which errs by twice the unit.
_NARROWEST_PRODUCT = 4 * BFLOAT16.unit
# Each fused op may round its result, and a batch norm that is folded in rounds every weight.
_FUSED_ROUNDINGS = 8
# Libraries approximate exp and erf to a few units. In a half type they may round after each op of a formula.
_CURVE_ROUNDINGS, _NARROW_CURVE_ROUNDINGS = 16, 4


@dataclass
class Bounds:
    """The bounds of a stretch of the flattened tensor."""

    close: Array  # what correct arithmetic may give
    widened: Callable[[], Array]

    @once
    def narrow(self) -> Array:
        """What narrower arithmetic may give. Only an element that is past `close` needs it."""
        return self.widened()

    @classmethod
    def both(cls, bound: Array) -> "Bounds":
        return cls(bound, lambda: bound)


def bounds_of(expected: Expected, part: slice) -> Bounds:
    case, dtype, terms = expected.job.case, expected.dtype, expected.terms
    sums = expected.sums.reshape(-1)[part]
    if case.is_quantized:
        return _quantized_bounds(expected, sums)
    if case.is_curved:
        return _curved_bounds(expected, part)
    stored = np.abs(expected.values.reshape(-1)[part])
    if (addends := case.addends(expected.tensor)) == ["bias"] and not case.source.sampled:
        # Libraries may round the sum, add the bias and round again.
        stored = 2 * stored + expected.flat_bias[part]
    elif addends or (case.pre in BORDERS and expected.tensor == "grad_input"):
        stored = _FUSED_ROUNDINGS * sums

    # Rounding errors mostly cancel, but adding one number again and again rounds the same way each time.
    drift = terms * max(sqrt(expected.repetition) / 2, 1 / 32)
    scale, flushed = expected.noise(part)
    # The last term is for Winograd and FFT kernels, whose error follows the largest values around.
    summing = (4 * sqrt(terms) + 8 + drift) * sums + 256 * scale
    # In float64 the reference errs as much as the device does.
    accumulator = 2 * FLOAT64.unit if dtype is FLOAT64 else FLOAT32.unit
    close = dtype.unit * stored + accumulator * summing + dtype.smallest_subnormal + flushed

    def narrow() -> Any:
        if dtype.is_half:
            underflow = dtype.smallest_normal + terms * dtype.smallest_subnormal
            return close + min((terms + 1) * dtype.unit, 1) * sums + underflow
        return close + BFLOAT16.unit * stored + _NARROWEST_PRODUCT * sums + FLOAT32.unit * summing

    if not case.source.whole:
        return Bounds(close, narrow)
    step = expected.steps(part)
    ceiling = np.where(sums <= dtype.whole_numbers * step, WHOLE_NUMBER_SLACK * step, np.inf)
    return Bounds(np.minimum(close, ceiling), lambda: np.minimum(narrow(), ceiling))


def _curved_bounds(expected: Expected, part: slice) -> Bounds:
    """The bounds of the values before the first curved step, carried through the steps that remain."""
    head, dtype = expected.before_the_curve, expected.dtype
    before = bounds_of(head, part)
    if is_decisive(head):
        before = Bounds.both(np.minimum(before.close, _SLACK_BEFORE_A_CURVE * head.steps(part)))
    wide = FLOAT64 if dtype is FLOAT64 else FLOAT32
    computing = _CURVE_ROUNDINGS * wide.unit
    narrow = computing + _NARROW_CURVE_ROUNDINGS * (dtype if dtype.is_half else BFLOAT16).unit
    # The tail of a curve reaches the subnormals, which hardware may flush to zero.
    flushed = wide.smallest_normal + dtype.smallest_subnormal
    return Bounds(
        expected.carried(before.close, part, dtype.unit + computing, computing) + flushed,
        lambda: expected.carried(before.narrow, part, narrow, narrow) + flushed + dtype.smallest_normal,
    )


def _quantized_bounds(expected: Expected, sums: Array) -> Bounds:
    """The unit is the output's step. Libraries differ in how they break ties, and scale in float32."""
    case, operands = expected.job.case, expected.operands
    if case.source.whole and not case.is_curved:
        return Bounds.both(np.full(sums.shape, WHOLE_NUMBER_SLACK))
    close = 0.5 + 16 * FLOAT32.unit * sums
    if case.source.supplied and case.bias:
        # PyTorch keeps the bias as a float, where the case has it as a whole number of the sum's steps.
        close += (operands["input_scale"] * operands["weight_scale"].max() / operands["output_scale"]).item()
    # A fixed-point multiplier rounds twice. Cutting off the fraction errs by more.
    return Bounds(close, lambda: close + 0.25)


def is_decisive(expected: Expected) -> bool:
    """Whether every order of summation is exact, so that one misplaced term must show."""
    return expected.job.case.source.whole and expected.largest_sum <= expected.dtype.whole_numbers


@dataclass
class Scan:
    is_finite: bool = True
    past_close: int = 0
    past_narrow: int = 0
    # Infinities that a partial sum's overflow explains.
    overflows: int = 0
    as_large_as_a_term: int = 0
    worst_ratio: float = 0.0
    worst_at: int = 0
    # Totals over the elements in steps, to compare the usual bound with the usual term.
    close_total: float = 0.0
    sums_total: float = 0.0


@np.errstate(all="ignore")
def scan_errors(actual: Array, expected: Expected) -> Scan:
    scan, largest = Scan(), expected.dtype.largest
    flat = [array.reshape(-1) for array in (actual, expected.values, expected.rounded, expected.sums)]
    for part in parts(actual.size):
        got, value, rounded, sums = (array[part] for array in flat)
        bounds, error = bounds_of(expected, part), np.abs(got - value)
        if not isfinite(error.max()):
            scan.is_finite, error = False, nan_to_inf(error)
            # An infinity stands for any number past the largest, so it errs by the distance to that.
            overflowed = np.isinf(got) & (np.sign(got) == np.sign(value))
            error[overflowed] = np.maximum(largest - np.abs(value[overflowed]), 0)
            error[got == rounded] = 0
        else:
            error *= got != rounded
        ratio = error / bounds.close
        worst = int(ratio.argmax())
        if ratio[worst] > scan.worst_ratio:
            scan.worst_ratio, scan.worst_at = float(ratio[worst]), part.start + worst
        if not ratio[worst] < 1:
            # A narrow accumulator may also overflow on its way to a sum that fits, given terms of that sign.
            of_that_sign = (sums + np.sign(got) * value) / 2
            excused = np.isinf(got) & (of_that_sign + np.minimum(bounds.narrow, of_that_sign) > largest)
            scan.past_close += int(np.count_nonzero(error > bounds.close))
            scan.past_narrow += int(np.count_nonzero((error > bounds.narrow) & ~excused))
            scan.overflows += int(np.count_nonzero((error > bounds.close) & excused))
        if expected.is_arbitrary:
            scan.as_large_as_a_term += int(np.count_nonzero(error > sums / (2 * max(expected.terms, 1))))
        scan.close_total += float((bounds.close / expected.steps(part)).sum())
        scan.sums_total += float((sums / expected.steps(part)).sum())
    return scan
