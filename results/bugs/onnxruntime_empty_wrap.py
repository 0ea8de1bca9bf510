"""ONNX Runtime raises "Unexpected mode of 3" for a Pad that wraps an empty batch.

The other three modes give an empty result. It needs onnxruntime and onnx.
"""

import numpy as np
import onnxruntime as ort
from onnx import parser


def shape_with(mode):
    model = parser.parse_model(f"""<ir_version: 10, opset_import: ["": 22]>
        g (float[n, 1, 3] x) => (float[n, 1, 5] y) <int64[6] pads = {{0, 0, 1, 0, 0, 1}}>
        {{ y = Pad<mode = "{mode}">(x, pads) }}""")
    session = ort.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    return session.run(None, {"x": np.ones((0, 1, 3), np.float32)})[0].shape


print("onnxruntime", ort.__version__, "\nexpected", expected := shape_with("constant"), flush=True)
print("actual  ", actual := shape_with("wrap"))
raise SystemExit(actual != expected)
