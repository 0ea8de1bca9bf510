"""OpenVINO miscomputes a batch norm and a relu after a grouped quantized Conv with a single output position.

It needs only a CPU. The onnx package builds the model.
"""

import numpy as np
import onnx.parser
import openvino as ov

model = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["": 19]>
    g (float[1,2,1,1] x) => (int8[1,4,1,1] y) <
        float four = {4}, float sixteenth = {0.0625}, float half = {0.5}, int8 zero = {0},
        int8[4,1,1,1] w = {-4, -4, -4, 4},
        float[4] gamma = {-4, -4, 2, -2}, float[4] beta = {1, -0.5, 0.5, -0.5},
        float[4] mean = {-1, -1, -1, -1}, float[4] variance = {0.75, 3.75, 3.75, 3.75}
    > {
        stored = QuantizeLinear(x, four, zero)
        real = DequantizeLinear(stored, four, zero)
        weight = DequantizeLinear(w, sixteenth, zero)
        sum = Conv <group = 2> (real, weight)
        stored_sum = QuantizeLinear(sum, half, zero)
        real_sum = DequantizeLinear(stored_sum, half, zero)
        normal = BatchNormalization <epsilon = 0.25> (real_sum, gamma, beta, mean, variance)
        positive = Relu(normal)
        y = QuantizeLinear(positive, half, zero)
    }""")
# The first three sums equal the mean, which leaves beta.
x, expected = np.full((1, 2, 1, 1), 4, np.float32), [2, 0, 1, 0]
print("openvino", ov.__version__, "\nexpected", expected, flush=True)
core = ov.Core()
core.set_property("CPU", {"INFERENCE_PRECISION_HINT": "f32"})
actual = core.compile_model(core.read_model(model.SerializeToString()), "CPU")(x)[0].ravel().tolist()
print("actual  ", actual)
raise SystemExit(actual != expected)
