"""ONNX Runtime 1.23 gives wrong values for a dilated ConvTranspose whose output padding reaches the stride.

It needs only a CPU. Release 1.32 refuses the model instead. The onnx package builds the model.
"""

import numpy as np
import onnx.parser
import onnxruntime

model = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["": 19]>
    g (float[1,1,2,2] x) => (float[1,1,5,5] y) <float[1,1,2,2] w = {1, 1, 1, 1}> {
        y = ConvTranspose <dilations = [2, 2], output_padding = [1, 1]> (x, w)
    }""")
x = np.array([[[[1, 2], [3, 4]]]], np.float32)
# Each tap stamps the input once, and the output padding adds zeros.
expected = np.pad(np.tile(x[0, 0], (2, 2)), (0, 1))
print("onnxruntime", onnxruntime.__version__, "\nexpected", expected.ravel(), flush=True)
try:
    actual = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})[0][0, 0]
except Exception as refusal:
    print("refused:", refusal)
    raise SystemExit("output_padding" not in str(refusal)) from None
print("actual  ", actual.ravel())
raise SystemExit(not np.array_equal(actual, expected))
