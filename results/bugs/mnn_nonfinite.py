"""MNN's convolution turns NaN and infinity into the largest finite float32, with no activation asked for.

It needs only a CPU.
"""

import MNN
import numpy as np
from MNN import expr


def constant(values: list[float], *shape: int) -> expr.Var:
    return expr.const(np.array(values, np.float32), list(shape), expr.NCHW)


# A single weight of 1 copies the input.
expected = [np.nan, np.inf, -np.inf, 1]
x = expr.convert(constant(expected, 1, 1, 1, 4), expr.NC4HW4)
y = expr.convert(expr.conv2d(x, constant([1], 1, 1, 1, 1), constant([0], 1)), expr.NCHW)
actual = y.read().ravel()
print("MNN", MNN.version(), "\nexpected", expected, "\nactual  ", actual)
raise SystemExit(not np.array_equal(actual, expected, equal_nan=True))
