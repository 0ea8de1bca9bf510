"""MNN crashes on a depthwise transposed convolution whose padding is wider than its kernel.

It needs only a CPU.
"""

import MNN
import numpy as np
from MNN import expr


def constant(values: list[float], *shape: int) -> expr.Var:
    return expr.const(np.array(values, np.float32), list(shape), expr.NCHW)


x = expr.convert(constant([1, 2, 3, 4, 5, 6, 7, 8], 1, 2, 4, 1), expr.NC4HW4)
w, bias = constant([1, 1], 2, 1, 1, 1), constant([0, 0], 2)
# The stride puts a zero between the rows, and the padding crops two rows at each end.
expected = [2, 0, 3, 6, 0, 7]
print("MNN", MNN.version(), "\nexpected", expected, flush=True)
# The pairs are (width, height).
y = expr.conv2d_transpose(x, w, bias, [1, 2], [0, 2], [1, 1], 2, expr.CAFFE)
y = expr.convert(y, expr.NCHW)
actual = y.read().ravel().tolist()
print("actual  ", actual)
raise SystemExit(actual != expected)
