"""OpenVINO gives wrong columns in an 8-bit ConvTranspose of stride 1 that has an output padding.

It has shown with AVX2 and with SSE4.1. The onnx package builds the model.
"""

import numpy as np
import onnx.parser
import openvino as ov

model = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["": 19]>
    g (float[1,1,2,2] x) => (float[1,1,2,7] y)
    <float one = {1}, uint8 unsigned = {0}, int8 signed = {0}, int8[1,1,1,3] w = {1, 2, 3}> {
        stored = QuantizeLinear(x, one, unsigned)
        real = DequantizeLinear(stored, one, unsigned)
        weight = DequantizeLinear(w, one, signed)
        y = ConvTranspose <dilations = [1, 2], output_padding = [0, 1]> (real, weight)
    }""")
# Each input value stamps the kernel on every other column of its row.
x = np.array([[[[1, 10], [2, 20]]]], np.float32)
expected = [[1, 10, 2, 20, 3, 30, 0], [2, 20, 4, 40, 6, 60, 0]]
print("openvino", ov.__version__, "\nexpected", expected, flush=True)
core = ov.Core()
core.set_property("CPU", {"INFERENCE_PRECISION_HINT": "f32"})
actual = core.compile_model(core.read_model(model.SerializeToString()), "CPU")(x)[0][0, 0].tolist()
print("actual  ", actual)
raise SystemExit(actual != expected)
