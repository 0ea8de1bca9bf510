"""ONNX Runtime's quantizer lets a bias fill 32 bits, and its kernel then overflows as it adds the products.

A channel whose weights are nearly zero, as trained models have them, gets its bias with the wrong sign. The
same quantized file is right with the optimisations off. It needs onnxruntime and onnx.
"""

import logging
import tempfile

import numpy as np
import onnxruntime as ort
from onnx import numpy_helper, parser
from onnxruntime import quantization

logging.disable(logging.WARNING)
model = parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
    g (float[1, 64, 3, 3] x) => (float[1, 2, 1, 1] y) { y = Conv(x, w, b) }""")
w = np.ones((2, 64, 3, 3), np.float32) * np.float32([1e-3, -1e-6]).reshape(2, 1, 1, 1)
model.graph.initializer.extend(
    numpy_helper.from_array(values, name) for name, values in (("w", w), ("b", np.float32([0, -1])))
)
feed = {"x": np.ones((1, 64, 3, 3), np.float32)}


class Samples(quantization.CalibrationDataReader):
    left = iter([feed])

    def get_next(self):
        return next(self.left, None)


def result(path, level):
    options = ort.SessionOptions()
    options.graph_optimization_level = level
    return ort.InferenceSession(path, options, ["CPUExecutionProvider"]).run(None, feed)[0].ravel()


with tempfile.TemporaryDirectory() as folder:
    path, levels = f"{folder}/int8.onnx", ort.GraphOptimizationLevel
    kinds = {"activation_type": quantization.QuantType.QUInt8, "weight_type": quantization.QuantType.QInt8}
    quantization.quantize_static(model, path, Samples(), per_channel=True, **kinds)
    expected, actual = result(path, levels.ORT_DISABLE_ALL), result(path, levels.ORT_ENABLE_ALL)
print("onnxruntime", ort.__version__, "\nexpected", expected, "\nactual  ", actual)
raise SystemExit(not np.allclose(actual, expected, atol=0.05))
