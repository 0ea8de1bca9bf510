"""OpenVINO throws std::bad_alloc as it compiles a depthwise transposed convolution with a 128x128 kernel.

No tensor is larger than 140 KB. It needs only a CPU.
"""

import numpy as np
import openvino as ov
from openvino import opset13 as ops

x = ops.parameter([1, 2, 4, 4], np.float32)
w = ops.constant(np.ones((2, 1, 1, 128, 128), np.float32))
y = ops.group_convolution_backprop_data(x, w, strides=[1, 1], pads_begin=[0, 0], pads_end=[0, 0])
line = np.convolve(np.ones(4), np.ones(128))
expected = np.outer(line, line)
print("openvino", ov.__version__, "\nexpected", expected[0, :6], flush=True)
compiled = ov.compile_model(ov.Model([y], [x]), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
actual = compiled(np.ones((1, 2, 4, 4), np.float32))[0][0, 0]
print("actual  ", actual[0, :6])
raise SystemExit(not np.array_equal(actual, expected))
