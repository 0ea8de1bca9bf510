"""OpenCV's dnn module, which reads the convolution as an ONNX model."""

import numpy as np

from sweep.devices.call import Array, Call
from sweep.devices.compilers import INT8, WEIGHTS, Shipped
from sweep.devices.compilers.onnx_graph import ONNX_FEATURES, OnnxGraph, onnx_limit


def run_on_opencv(calls: list[Call], weights: str, int8: str = "qdq") -> list[Array]:
    import cv2

    cv2.setNumThreads(2)
    (call,) = calls
    graph = OnnxGraph(weights, int8)
    graph.add(call)
    net = cv2.dnn.readNetFromONNX(np.frombuffer(graph.model().SerializeToString(), np.uint8))
    for name, array in graph.feed.items():
        net.setInput(array, name)
    y = net.forward()
    call.kernel = next((name for name in net.getLayerTypes() if name.startswith("Conv")), None)
    if call.is_quantized and "Int8" not in (call.kernel or ""):
        call.not_in_int8 = "OpenCV ran it in float"
    return [y]


class OpenCv(Shipped):
    options = (WEIGHTS, INT8)
    packages = {"cv2": "opencv-python-headless", "onnx": "onnx"}
    # 5.0 refuses a model that leaves the shape of its output open.
    oldest = {"opencv-python-headless": "5.1"}
    compute = run_on_opencv
    forward_only = True
    case_features = ONNX_FEATURES

    def run_onnx(self, path: str, feed: dict[str, Array], outputs: list[str]) -> list[Array]:
        import cv2

        net = cv2.dnn.readNetFromONNX(path)
        for name, array in feed.items():
            net.setInput(array, name)
        return list(net.forward(outputs))

    def limit(self, call: Call) -> str | None:
        if call.dtype == "float64":
            return "OpenCV has no convolution in float64"
        if call.dtype == "bfloat16":
            return "OpenCV's Python API gives bfloat16 back as float32"
        return onnx_limit(call, self.settings["int8"])
