"""MNN.expr.conv2d and conv2d_transpose ignore `group` unless the layer is depthwise, and raise no error.

The first gives wrong values that vary from run to run, and the second only one group's worth of channels.
It needs only a CPU.
"""

import MNN
import numpy as np
from MNN import expr


def constant(values: list[float], *shape: int) -> expr.Var:
    return expr.const(np.array(values, np.float32), list(shape), expr.NCHW)


x, bias = expr.convert(constant([2, 100], 1, 2, 1, 1), expr.NC4HW4), constant([0, 0, 0, 0], 4)
plain = expr.conv2d(x, constant([1, 3, 5, 7], 4, 1, 1, 1), bias, group=2)
transposed = expr.conv2d_transpose(x, constant([1, 3, 5, 7], 2, 2, 1, 1), bias, group=2)
# In both, two filters read the first channel and two the second.
expected = [[2, 6, 500, 700]] * 2
results = [expr.convert(y, expr.NCHW) for y in (plain, transposed)]
actual = [y.read().ravel().tolist() for y in results]
print("MNN", MNN.version(), "\nexpected", expected, "\nactual  ", actual)
raise SystemExit(actual != expected)
