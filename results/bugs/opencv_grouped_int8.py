"""OpenCV's int8 convolution is wrong when the filters of a group do not fill whole blocks of 8.

It needs only a CPU. The onnx package builds the model.
"""

import cv2
import numpy as np
import onnx.parser

model = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["": 19]>
    g (float[1,2,1,1] x) => (int8[1,18,1,1] y) <
        float one = {1}, int8 zero = {0},
        int8[18,1,1,1] w = {1, 2, 3, 4, 5, 6, 7, 8, 9, 1, 2, 3, 4, 5, 6, 7, 8, 9}
    > {
        stored = QuantizeLinear(x, one, zero)
        real = DequantizeLinear(stored, one, zero)
        weight = DequantizeLinear(w, one, zero)
        sum = Conv <group = 2> (real, weight)
        y = QuantizeLinear(sum, one, zero)
    }""")
net = cv2.dnn.readNetFromONNX(np.frombuffer(model.SerializeToString(), np.uint8))
net.setInput(np.array([1, 10], np.float32).reshape(1, 2, 1, 1))
expected, actual = [*range(1, 10), *range(10, 100, 10)], net.forward().ravel().tolist()
print("OpenCV", cv2.__version__, "\nexpected", expected, "\nactual  ", actual)
raise SystemExit(actual != expected)
