"""One pass over a tensor that differs from the reference: its errors against their bounds."""

from dataclasses import dataclass

import numpy as np

from sweep.judge.bounds import bounds_of
from sweep.judge.diff import nan_to_inf, parts
from sweep.judge.reference import Expected
from sweep.model.job import Array


@dataclass
class Scan:
    past_close: int = 0
    past_narrow: int = 0
    # Infinities that a partial sum's overflow explains.
    overflows: int = 0
    as_large_as_a_term: int = 0
    worst_ratio: float = 0.0
    worst_at: int = 0
    # Totals over the elements, to compare the usual bound with the usual term.
    close_total: float = 0.0
    sums_total: float = 0.0
    # Of the angle between the tensor and the reference: near 1 for anything like a right answer.
    cosine: float = 1.0


def scan_errors(actual: Array, expected: Expected) -> Scan:
    scan, largest = Scan(), expected.format.largest
    flat = [array.reshape(-1) for array in (actual, expected.values, expected.rounded, expected.sums)]
    products = np.zeros(3)
    for part in parts(actual.size):
        got, value, rounded, sums = (array[part] for array in flat)
        bounds = bounds_of(expected, part)
        with np.errstate(all="ignore"):
            error = nan_to_inf(np.abs(got - value))
            # An infinity stands for any number past the largest, so it errs by the distance to that.
            overflowed = np.isinf(got) & (np.sign(got) == np.sign(value))
            error[overflowed] = np.maximum(largest - np.abs(value[overflowed]), 0)
            error[got == rounded] = 0
            ratio = error / bounds.close
            # A narrow accumulator may also overflow on its way to a sum that fits, given terms of that sign.
            of_that_sign = (sums + np.sign(got) * value) / 2
            excused = np.isinf(got) & (of_that_sign + np.minimum(bounds.narrow, of_that_sign) > largest)
            wide = got.astype(np.float64)
            products += (wide @ value, wide @ wide, value @ value)
        scan.past_close += int(np.count_nonzero(error > bounds.close))
        scan.past_narrow += int(np.count_nonzero((error > bounds.narrow) & ~excused))
        scan.overflows += int(np.count_nonzero((error > bounds.close) & excused))
        scan.as_large_as_a_term += int(np.count_nonzero(error > sums / (2 * max(expected.terms, 1))))
        scan.close_total += float(bounds.close.sum())
        scan.sums_total += float(sums.sum())
        worst = int(ratio.argmax())
        if ratio[worst] > scan.worst_ratio:
            scan.worst_ratio, scan.worst_at = float(ratio[worst]), part.start + worst
    with np.errstate(all="ignore"):
        scan.cosine = float(products[0] / np.sqrt(products[1] * products[2]))
    return scan
