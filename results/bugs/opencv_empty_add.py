"""OpenCV fails an assertion on an Add after a transposed convolution when the batch is empty.

It takes two empty tensors, whose data pointers are both null, for one. It needs only a CPU.
"""

import cv2
import numpy as np
import onnx.parser

model = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["": 19]>
    g (float[N,1,1,1] x, float[N,1,1,1] other) => (float[N,1,1,1] y) <float[1,1,1,1] w = {1}> {
        sum = ConvTranspose(x, w)
        y = Add(sum, other)
    }""")
net = cv2.dnn.readNetFromONNX(np.frombuffer(model.SerializeToString(), np.uint8))
for name in ("x", "other"):
    net.setInput(np.ones((0, 1, 1, 1), np.float32), name)
print("OpenCV", cv2.__version__, "\nexpected an empty result", flush=True)
print("actual  ", net.forward())
