"""OpenVINO loses the stride of a padded quantized 1x1 convolution.

The result has the wrong shape, or it raises or crashes. It needs only a CPU.
The onnx package builds the model.
"""

import numpy as np
import onnx.parser
import openvino as ov

model = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["": 19]>
    g (float[1,1,3] x) => (float[1,1,N] y) <float one = {1}, int8 zero = {0}, int8[1,1,1] w = {1}> {
        stored = QuantizeLinear(x, one, zero)
        real = DequantizeLinear(stored, one, zero)
        weight = DequantizeLinear(w, one, zero)
        y = Conv <strides = [2], pads = [1, 1]> (real, weight)
    }""")
# Every second value of 0, 3, 5, 7, 0.
x, expected = np.array([[[3, 5, 7]]], np.float32), [0, 5, 0]
print("openvino", ov.__version__, "\nexpected", expected, flush=True)
core = ov.Core()
core.set_property("CPU", {"INFERENCE_PRECISION_HINT": "f32"})
actual = core.compile_model(core.read_model(model.SerializeToString()), "CPU")(x)[0].ravel().tolist()
print("actual  ", actual)
raise SystemExit(actual != expected)
