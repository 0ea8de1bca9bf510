"""OpenVINO crashes on a bfloat16 1x1 convolution of a single element with a column of padding after it.

It needs AVX-512 with bfloat16 instructions.
"""

import numpy as np
import openvino as ov
from openvino import opset13 as ops

x = ops.parameter([1, 1, 1, 1], ov.Type.bf16)
w = ops.constant(np.ones((1, 1, 1, 1)), ov.Type.bf16)
y = ops.convolution(x, w, strides=[1, 1], pads_begin=[0, 0], pads_end=[0, 1], dilations=[1, 1])
# 16448 is the bits of 3.0.
data, expected = ov.Tensor(np.array([16448], np.uint16), [1, 1, 1, 1], ov.Type.bf16), [16448, 0]
print("openvino", ov.__version__, "\nexpected", expected, flush=True)
compiled = ov.compile_model(ov.Model([y], [x]), "CPU", {"INFERENCE_PRECISION_HINT": "bf16"})
actual = compiled([data])[0].view(np.uint16).ravel().tolist()
print("actual  ", actual)
raise SystemExit(actual != expected)
