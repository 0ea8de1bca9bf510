"""ONNX Runtime refuses a Conv with both auto_pad and a dilation, which the ONNX specification allows.

It needs only a CPU. The onnx package builds the model.
"""

import numpy as np
import onnx.parser
import onnxruntime

model = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["": 19]>
    g (float[1,1,5] x) => (float[1,1,5] y) <float[1,1,3] w = {1, 1, 1}> {
        y = Conv <auto_pad = "SAME_UPPER", dilations = [2]> (x, w)
    }""")
# Each output counts the taps that lie inside the input.
expected = [2, 2, 3, 2, 2]
print("onnxruntime", onnxruntime.__version__, "\nexpected", expected, flush=True)
session = onnxruntime.InferenceSession(model.SerializeToString())
actual = session.run(None, {"x": np.ones((1, 1, 5), np.float32)})[0].ravel().tolist()
print("actual  ", actual)
raise SystemExit(actual != expected)
