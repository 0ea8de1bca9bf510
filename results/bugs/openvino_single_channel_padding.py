"""OpenVINO reads outside the row in a single-channel Conv whose padding is wider than its kernel.

It has shown with AVX2. The onnx package builds the model.
"""

import numpy as np
import onnx.parser
import openvino as ov

model = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["": 19]>
    g (float[1,1,3,2] x) => (float[1,1,3,6] y) <float[1,1,1,1] w = {1}> {
        y = Conv <pads = [0, 2, 0, 2]> (x, w)
    }""")
# A single weight of 1 copies the padded input.
x = np.arange(1, 7, dtype=np.float32).reshape(1, 1, 3, 2)
expected = np.pad(x[0, 0], [(0, 0), (2, 2)]).tolist()
print("openvino", ov.__version__, "\nexpected", expected, flush=True)
core = ov.Core()
core.set_property("CPU", {"INFERENCE_PRECISION_HINT": "f32"})
actual = core.compile_model(core.read_model(model.SerializeToString()), "CPU")(x)[0][0, 0].tolist()
print("actual  ", actual)
raise SystemExit(actual != expected)
