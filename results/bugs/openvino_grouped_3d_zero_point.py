"""OpenVINO pads a grouped quantized 3d convolution with a stored 0 and not with the zero point.

It needs the AVX2 kernels, which the switch below picks. The onnx package builds the model.
"""

import os

os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX2"
import numpy as np
import onnx.parser
import openvino as ov

model = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["": 19]>
    g (float[1,2,1,1,1] x) => (float[1,4,1,1,3] y)
    <float one = {1}, uint8 zero = {128}, int8[4,1,1,1,1] w = {1, 1, 1, 1}> {
        stored = QuantizeLinear(x, one, zero)
        real = DequantizeLinear(stored, one, zero)
        weight = DequantizeLinear(w, one)
        y = Conv <group = 2, pads = [0, 0, 1, 0, 0, 1]> (real, weight)
    }""")
# Weights of 1 copy the padded input.
x, expected = np.full((1, 2, 1, 1, 1), 5, np.float32), [0, 5, 0] * 4
print("openvino", ov.__version__, "\nexpected", expected, flush=True)
core = ov.Core()
core.set_property("CPU", {"INFERENCE_PRECISION_HINT": "f32"})
actual = core.compile_model(core.read_model(model.SerializeToString()), "CPU")(x)[0].ravel().tolist()
print("actual  ", actual)
raise SystemExit(actual != expected)
