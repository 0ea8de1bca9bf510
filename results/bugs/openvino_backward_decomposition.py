"""The decomposition of convolution_backward in OpenVINO's torch.compile back end gives the wrong shapes.

The weight gradient is computed without the upstream gradient, the bias gradient keeps its axes, and the
input gradient guesses the stride's remainder. It needs only a CPU, and PyTorch.
"""

import openvino as ov
import torch
from openvino.frontend.pytorch.torchdynamo.decompositions import convolution_backward

x, w, gy = torch.ones(1, 2, 5, 5), torch.ones(2, 2, 3, 3), torch.ones(1, 2, 2, 2)
# A gradient has the shape of its operand.
expected = [(1, 2, 5, 5), (2, 2, 3, 3), (2,)]
gradients = convolution_backward(gy, x, w, [2], [2, 2], [0, 0], [1, 1], False, [0, 0], 1, [True] * 3)
actual = [tuple(one.shape) for one in gradients]
print("openvino", ov.__version__, "\nexpected", expected, "\nactual  ", actual)
raise SystemExit(actual != expected)
