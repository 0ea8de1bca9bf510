"""TVM never writes the result of a sum over an empty axis, such as the weight gradient of an empty batch.

The result is whatever the memory held. It needs only a CPU.
"""

import numpy as np
import tvm
from tvm import te, topi

x, gy = te.placeholder((0, 5, 5, 1)), te.placeholder((0, 4, 4, 1))
gw = topi.nn.depthwise_conv2d_backward_weight_nhwc(x, gy, (0, 4, 4, 1), (2, 2, 1, 1), (1, 1), (0, 0))
kernel = tvm.compile(te.create_prim_func([x, gy, gw]), "llvm")
shapes = (0, 5, 5, 1), (0, 4, 4, 1), (2, 2, 1, 1)
tensors = [tvm.runtime.tensor(np.full(shape, 7, np.float32)) for shape in shapes]
kernel(*tensors)
actual = tensors[2].numpy().ravel()
print("tvm", tvm.__version__, "\nexpected all zeros, in a buffer that held sevens\nactual  ", actual)
raise SystemExit(bool(actual.any()))
