"""The qnnpack engine computes only one plane of a quantized ConvTranspose3d, and raises no error.

It needs no special hardware. The other planes are whatever the memory held.
"""

import torch

torch.backends.quantized.engine = "qnnpack"
# A single weight of 1 copies the input.
expected = [3.0, 5.0, 7.0, 9.0]
x = torch.quantize_per_tensor(torch.tensor(expected).reshape(1, 1, 4, 1, 1), 1.0, 128, torch.quint8)
layer = torch.ao.nn.quantized.ConvTranspose3d(1, 1, 1)
layer.set_weight_bias(torch.quantize_per_tensor(torch.ones(1, 1, 1, 1, 1), 1.0, 0, torch.qint8), None)
layer.scale, layer.zero_point = 1.0, 128
actual = layer(x).dequantize().flatten().tolist()
print("torch", torch.__version__, "\nexpected", expected, "\nactual  ", actual)
raise SystemExit(actual != expected)
