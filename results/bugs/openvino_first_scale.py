"""OpenVINO gives every channel the first one's scale and bias in a quantized ConvTranspose.

It needs a bias and a stride past the kernel, and shows with AVX-512. The onnx package builds the model.
"""

import numpy as np
import onnx.parser
import openvino as ov

model = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["": 19]>
    g (float[1,1,1,1] x) => (int8[1,2,1,1] y) <
        float one = {1}, int8 zero = {0}, int8[1,2,1,1] w = {1, 1},
        float[2] scales = {1, 10}, float[2] b = {1, 2}
    > {
        stored = QuantizeLinear(x, one, zero)
        real = DequantizeLinear(stored, one, zero)
        weight = DequantizeLinear <axis = 1> (w, scales)
        sum = ConvTranspose <strides = [2, 1]> (real, weight, b)
        y = QuantizeLinear(sum, one, zero)
    }""")
# The weights are 1 and 10, and the biases 1 and 2.
x, expected = np.full((1, 1, 1, 1), 3, np.float32), [4, 32]
print("openvino", ov.__version__, "\nexpected", expected, flush=True)
core = ov.Core()
core.set_property("CPU", {"INFERENCE_PRECISION_HINT": "f32"})
actual = core.compile_model(core.read_model(model.SerializeToString()), "CPU")(x)[0].ravel().tolist()
print("actual  ", actual)
raise SystemExit(actual != expected)
