"""The places of the output that come back from a case with `fill=sampled`."""

from math import prod

import numpy as np

from sweep.model.case import Case
from sweep.model.job import Array

_SPREAD_EVENLY = 16_381
_AT_EACH_EDGE = 256
# Offsets in bytes wrap at a multiple of this many elements too.
_WRAPS_AT = 2**28


def sampled_places(case: Case) -> tuple[Array, ...]:
    """An index for each axis: all over the output, at its two ends, and where a 32-bit offset would wrap."""
    size = prod(shape := case.shapes["grad_output"])
    stretches, edges = np.arange(_SPREAD_EVENLY), np.array([*range(0, size, _WRAPS_AT), size])
    # The place within each stretch varies, or an even step could meet only one column or channel.
    spread = stretches * size // _SPREAD_EVENLY + stretches**2 % max(size // _SPREAD_EVENLY, 1)
    flat = np.union1d(spread, np.add.outer(edges, np.arange(-_AT_EACH_EDGE, _AT_EACH_EDGE)))
    return np.unravel_index(flat[(flat >= 0) & (flat < size)], shape) if size else (flat[:0],) * len(shape)
