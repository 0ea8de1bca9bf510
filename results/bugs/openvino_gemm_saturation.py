"""OpenVINO's int8 GEMM saturates pairs of products at 16 bits on a processor that has VNNI.

It shows on an AMD EPYC with AVX-512. The onnx package builds the model.
"""

import numpy as np
import onnx.parser
import openvino as ov

model = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["": 19]>
    g (float[1,2,1] x) => (float[1,1,3] y)
    <float one = {1}, uint8 zero = {0}, int8[2,1,2] w = {127, 127, 127, 127}> {
        stored = QuantizeLinear(x, one, zero)
        real = DequantizeLinear(stored, one, zero)
        weight = DequantizeLinear(w, one)
        y = ConvTranspose <strides = [2], dilations = [2]> (real, weight)
    }""")
# Each tap sums two channels.
x, expected = np.full((1, 2, 1), 255, np.float32), [2 * 255 * 127, 0, 2 * 255 * 127]
print("openvino", ov.__version__, "\nexpected", expected, flush=True)
core = ov.Core()
core.set_property("CPU", {"INFERENCE_PRECISION_HINT": "f32"})
actual = core.compile_model(core.read_model(model.SerializeToString()), "CPU")(x)[0].ravel().tolist()
print("actual  ", actual)
raise SystemExit(actual != expected)
