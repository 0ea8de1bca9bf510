"""OpenVINO clips a quantized tensor one step too low where the bound lies just below a stored value.

In float32, 6 / 0.15 is 39.999998, which QuantizeLinear rounds to 40. It needs only a CPU.
"""

import numpy as np
import onnx.parser
import openvino as ov

MODEL = """
<ir_version: 10, opset_import: ["": 19]>
layer (uint8[1, 1, 1] x) => (uint8[1, 1, 1] y)
<float one = {1}, float step = {0.15}, uint8 zero = {0}, int8 none = {0}, int8[1, 1, 1] w = {1},
 float low = {0}, float high = {6}>
{
    sum = QLinearConv(x, one, zero, w, one, none, step, zero)
    real = DequantizeLinear(sum, step, zero)
    clipped = Clip(real, low, high)
    y = QuantizeLinear(clipped, step, zero)
}"""
core = ov.Core()
model = core.read_model(onnx.parser.parse_model(MODEL).SerializeToString())
compiled = core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
actual = compiled(np.full((1, 1, 1), 9, np.uint8))[0].item()
print("openvino", ov.__version__, "\nexpected 40\nactual  ", actual)
raise SystemExit(actual != 40)
