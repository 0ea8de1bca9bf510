"""OpenVINO ignores the automatic padding of a ConvTranspose whose input has a dynamic size.

With a static size the same model gives the right shape. It needs openvino and onnx.
"""

import numpy as np
import openvino as ov
from onnx import parser


def shape_with(size):
    model = parser.parse_model(f"""<ir_version: 10, opset_import: ["": 22]>
        g (float[1, 1, {size}] x) => (float[1, 1, m] y) <float[1, 1, 3] w = {{1, 2, 3}}>
        {{ y = ConvTranspose<auto_pad = "SAME_LOWER">(x, w) }}""")
    core = ov.Core()
    compiled = core.compile_model(core.read_model(model.SerializeToString()), "CPU")
    return compiled(np.ones((1, 1, 4), np.float32))[0].shape


expected, actual = shape_with(4), shape_with("n")
print("openvino", ov.__version__, "\nexpected", expected, "\nactual  ", actual)
raise SystemExit(actual != expected)
