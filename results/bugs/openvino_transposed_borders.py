"""OpenVINO gives stray values at the borders of a strided ConvTranspose of a signed 8-bit input.

It needs AVX-512 with VNNI. The onnx package builds the model.
"""

import numpy as np
import onnx.parser
import openvino as ov

model = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["": 19]>
    g (float[1,1,1,1] x) => (float[1,1,1,3] y)
    <float one = {1}, int8 zero = {0}, int8[1,1,1,3] w = {1, 2, 3}> {
        stored = QuantizeLinear(x, one, zero)
        real = DequantizeLinear(stored, one, zero)
        weight = DequantizeLinear(w, one, zero)
        y = ConvTranspose <strides = [1, 2]> (real, weight)
    }""")
# One input value stamps the kernel once.
x, expected = np.full((1, 1, 1, 1), 5, np.float32), [5, 10, 15]
print("openvino", ov.__version__, "\nexpected", expected, flush=True)
core = ov.Core()
core.set_property("CPU", {"INFERENCE_PRECISION_HINT": "f32"})
actual = core.compile_model(core.read_model(model.SerializeToString()), "CPU")(x)[0].ravel().tolist()
print("actual  ", actual)
raise SystemExit(actual != expected)
