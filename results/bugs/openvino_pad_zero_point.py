"""OpenVINO pads a quantized input with a stored 0 and not with its zero point.

It needs only a CPU. The onnx package builds the model.
"""

import numpy as np
import onnx.parser
import openvino as ov

model = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["": 19]>
    g (float[1,1,1] x) => (float[1,1,2] y)
    <float one = {1}, uint8 zero = {128}, int8[1,1,1] w = {1}, int64[6] pads = {0, 0, 0, 0, 0, 1}> {
        stored = QuantizeLinear(x, one, zero)
        real = DequantizeLinear(stored, one, zero)
        padded = Pad(real, pads)
        stored_again = QuantizeLinear(padded, one, zero)
        real_again = DequantizeLinear(stored_again, one, zero)
        weight = DequantizeLinear(w, one)
        y = Conv(real_again, weight)
    }""")
# A single weight of 1 copies the padded input.
x, expected = np.full((1, 1, 1), 5, np.float32), [5, 0]
print("openvino", ov.__version__, "\nexpected", expected, flush=True)
core = ov.Core()
core.set_property("CPU", {"INFERENCE_PRECISION_HINT": "f32"})
actual = core.compile_model(core.read_model(model.SerializeToString()), "CPU")(x)[0].ravel().tolist()
print("actual  ", actual)
raise SystemExit(actual != expected)
