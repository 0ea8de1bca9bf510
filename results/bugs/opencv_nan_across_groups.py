"""In OpenCV's grouped Conv, a NaN in one group's input spoils the output of another group.

It needs only a CPU. The onnx package builds the model.
"""

import cv2
import numpy as np
import onnx.parser

model = onnx.parser.parse_model("""
    <ir_version: 8, opset_import: ["": 17]>
    g (float[1,2,1,1] x) => (float[1,4,1,1] y) <float[4,1,1,1] w = {1, 1, 1, 1}> {
        y = Conv <group = 2> (x, w)
    }""")
net = cv2.dnn.readNetFromONNX(np.frombuffer(model.SerializeToString(), np.uint8))
net.setInput(np.array([np.nan, 5], np.float32).reshape(1, 2, 1, 1))
# The last two output channels read only the second input channel.
expected, actual = [5, 5], net.forward().ravel()[2:].tolist()
print("OpenCV", cv2.__version__, "\nexpected", expected, "\nactual  ", actual)
raise SystemExit(actual != expected)
