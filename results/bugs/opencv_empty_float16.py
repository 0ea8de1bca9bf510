"""OpenCV gives float32 for a float16 model when the batch is empty, and float16 otherwise.

It needs only a CPU. The onnx package builds the model.
"""

import cv2
import numpy as np
import onnx.parser

# The weight 15360 is the bits of 1.0.
model = onnx.parser.parse_model("""
    <ir_version: 8, opset_import: ["": 17]>
    g (float16[N,1,2,2] x) => (float16[N,1,2,2] y) <float16[1,1,1,1] w = {15360}> {
        y = Conv(x, w)
    }""")
net = cv2.dnn.readNetFromONNX(np.frombuffer(model.SerializeToString(), np.uint8))
net.setInput(np.ones((1, 1, 2, 2), np.float16))
print("OpenCV", cv2.__version__, "\nexpected float16; one sample gives", net.forward().dtype)
net.setInput(np.ones((0, 1, 2, 2), np.float16))
actual = net.forward().dtype
print("actual  ", actual)
raise SystemExit(actual != np.float16)
