"""OpenCV's int8 convolution divides by zero when the batch is empty, which kills the process.

It needs only a CPU. The onnx package builds the model.
"""

import cv2
import numpy as np
import onnx.parser

model = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["": 19]>
    g (float[N,1,1,1] x) => (int8[N,1,1,1] y) <float one = {1}, int8 zero = {0}, int8[1,1,1,1] w = {1}> {
        stored = QuantizeLinear(x, one, zero)
        real = DequantizeLinear(stored, one, zero)
        weight = DequantizeLinear(w, one, zero)
        sum = Conv(real, weight)
        y = QuantizeLinear(sum, one, zero)
    }""")
net = cv2.dnn.readNetFromONNX(np.frombuffer(model.SerializeToString(), np.uint8))
net.setInput(np.ones((0, 1, 1, 1), np.float32))
print("OpenCV", cv2.__version__, "\nexpected an empty result", flush=True)
print("actual  ", net.forward())
