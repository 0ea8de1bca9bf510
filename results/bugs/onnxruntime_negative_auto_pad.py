"""ONNX Runtime crops the input of a Conv whose auto_pad comes out negative, where ONNX's reference pads by 0.

It needs only a CPU. The onnx package builds the model and gives the expected result.
"""

import numpy as np
import onnx.parser
import onnx.reference
import onnxruntime

model = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["": 19]>
    g (float[1,1,8] x) => (float[1,1,2] y) <float[1,1,1] w = {1}> {
        y = Conv <auto_pad = "SAME_UPPER", strides = [4]> (x, w)
    }""")
feed = {"x": np.arange(8, dtype=np.float32).reshape(1, 1, 8)}
expected = onnx.reference.ReferenceEvaluator(model).run(None, feed)[0].ravel().tolist()
actual = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)[0].ravel().tolist()
print("onnxruntime", onnxruntime.__version__, "\nexpected", expected, "\nactual  ", actual)
raise SystemExit(actual != expected)
