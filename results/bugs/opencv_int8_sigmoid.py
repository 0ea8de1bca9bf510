"""OpenCV's sigmoid after a quantized convolution is wrong where its two zero points differ.

It needs only a CPU.
"""

import cv2
import numpy as np
import onnx.parser

model = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["": 19]>
    g (uint8[1,1,1,1] x) => (uint8[1,1,1,1] y)
    <float one = {1}, float step = {0.5}, uint8 middle = {128}, uint8 zero = {0}, int8 none = {0},
     int8[1,1,1,1] w = {1}> {
        sum = QLinearConv(x, one, zero, w, one, none, step, middle)
        real = DequantizeLinear(sum, step, middle)
        curved = Sigmoid(real)
        y = QuantizeLinear(curved, step, zero)
    }""")
net = cv2.dnn.readNetFromONNX(np.frombuffer(model.SerializeToString(), np.uint8))
net.setInput(np.full((1, 1, 1, 1), 9, np.uint8), "x")
actual = net.forward().item()
print("OpenCV", cv2.__version__, "\nexpected 2\nactual  ", actual)
raise SystemExit(actual != 2)
