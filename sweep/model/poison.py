"""What fresh memory is filled with in a worker, so that output which was never written shows."""

import numpy as np

from sweep.model.job import Array

# Bytes of all ones are a NaN in each of the four dtypes, and not the one that arithmetic makes.
POISON_BYTE = 0xFF


def count_poison(values: Array) -> int:
    """By the first two bytes, which are all that a half type leaves when it is widened."""
    bits = values[np.isnan(values)].view(f"u{values.itemsize}")
    return int(np.count_nonzero(bits >> (8 * values.itemsize - 16) == POISON_BYTE * 0x101))
