"""MNN mixes up the paddings of a depthwise convolution whose input and output have one column.

It needs only a CPU. Without the padding of the rows it crashes.
"""

import MNN
import numpy as np
from MNN import expr

x = expr.const(np.array([5, 7], np.float32), [1, 2, 1, 1], expr.NCHW)
w = expr.const(np.ones(2, np.float32), [2, 1, 1, 1], expr.NCHW)
bias = expr.const(np.zeros(2, np.float32), [2], expr.NCHW)
# The stride steps over the input's column, so every window lies in the padding.
expected = [0] * 10
# The pairs are (width, height).
y = expr.conv2d(expr.convert(x, expr.NC4HW4), w, bias, [3, 1], [1, 2], [1, 1], 2, expr.CAFFE)
y = expr.convert(y, expr.NCHW)
actual = y.read().ravel().tolist()
print("MNN", MNN.version(), "\nexpected", expected, "\nactual  ", actual)
raise SystemExit(actual != expected)
