"""OpenVINO applies the weight scales of a QLinearConv along the input channels, not the output channels.

It raises where the two counts differ. It needs only a CPU. The onnx package builds the model.
"""

import numpy as np
import onnx.parser
import openvino as ov

model = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["": 19]>
    g (uint8[1,2,1] x) => (uint8[1,2,1] y) <
        float one = {1}, uint8 zero = {0},
        int8[2,2,1] w = {1, 1, 1, 1}, float[2] scales = {1, 10}, int8[2] zeros = {0, 0}
    > {
        y = QLinearConv(x, one, zero, w, scales, zeros, one, zero)
    }""")
# Both channels sum two ones, and are scaled by 1 and 10.
x, expected = np.ones((1, 2, 1), np.uint8), [2, 20]
print("openvino", ov.__version__, "\nexpected", expected, flush=True)
core = ov.Core()
core.set_property("CPU", {"INFERENCE_PRECISION_HINT": "f32"})
actual = core.compile_model(core.read_model(model.SerializeToString()), "CPU")(x)[0].ravel().tolist()
print("actual  ", actual)
raise SystemExit(actual != expected)
