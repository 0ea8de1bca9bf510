"""OpenVINO makes an infinite bfloat16 weight finite when it widens the weight to float32.

It needs a processor without bfloat16 instructions.
"""

import numpy as np
import openvino as ov
from openvino import opset13 as ops

infinity = np.full((1, 1, 1), 0x7F80, np.uint16)
weight = ov.op.Constant(ov.Tensor(infinity, [1, 1, 1], ov.Type.bf16))
x = ops.parameter([1, 1, 2], ov.Type.f32)
y = ops.convolution(ops.convert(x, ov.Type.bf16), weight, [1], [0], [0], [1])
model = ov.Model([ops.convert(y, ov.Type.f32)], [x])
data, expected = np.array([[[0, 0.25]]], np.float32), [np.nan, np.inf]
print("openvino", ov.__version__, "\nexpected", expected, flush=True)
actual = ov.Core().compile_model(model, "CPU")(data)[0].ravel().tolist()
print("actual  ", actual)
raise SystemExit(not np.array_equal(actual, expected, equal_nan=True))
