"""OpenCV's float32 Conv turns NaN and infinity into the largest finite number, without any activation.

It needs only a CPU. The onnx package builds the model.
"""

import cv2
import numpy as np
import onnx.parser

model = onnx.parser.parse_model("""
    <ir_version: 8, opset_import: ["": 17]>
    g (float[1,1,1,4] x) => (float[1,1,1,4] y) <float[1,1,1,1] w = {1}> {
        y = Conv(x, w)
    }""")
net = cv2.dnn.readNetFromONNX(np.frombuffer(model.SerializeToString(), np.uint8))
# A single weight of 1 copies the input.
expected = np.array([np.nan, np.inf, -np.inf, 1], np.float32)
net.setInput(expected.reshape(1, 1, 1, 4))
actual = net.forward().ravel()
print("OpenCV", cv2.__version__, "\nexpected", expected, "\nactual  ", actual)
raise SystemExit(not np.array_equal(actual, expected, equal_nan=True))
