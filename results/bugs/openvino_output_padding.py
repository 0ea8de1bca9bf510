"""OpenVINO gives a wrong output for a 1x1 transposed convolution whose output padding reaches the stride.

It needs only a CPU. The onnx package builds the model.
"""

import numpy as np
import onnx.parser
import openvino as ov

model = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["": 19]>
    g (float[1,1,1] x) => (float[1,1,1] y) <float[1,1,1] w = {5}, float[1] b = {1}> {
        y = ConvTranspose <pads = [1, 1], output_padding = [2], dilations = [3]> (x, w, b)
    }""")
# The padding crops the only position that the input reaches, which leaves the bias.
x, expected = np.full((1, 1, 1), 3, np.float32), [1]
print("openvino", ov.__version__, "\nexpected", expected, flush=True)
core = ov.Core()
core.set_property("CPU", {"INFERENCE_PRECISION_HINT": "f32"})
actual = core.compile_model(core.read_model(model.SerializeToString()), "CPU")(x)[0].ravel().tolist()
print("actual  ", actual)
raise SystemExit(actual != expected)
