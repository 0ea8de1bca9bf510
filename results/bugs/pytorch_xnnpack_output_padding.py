"""PyTorch's qint8 transposed convolution fails when its output padding reaches the stride.

It needs the engine qnnpack, which uses XNNPACK for qint8. The same call is right in quint8.
"""

import torch

torch.backends.quantized.engine = "qnnpack"
ops = torch.ops.quantized
w = torch.quantize_per_tensor(torch.ones(1, 1, 1, 1), 1.0, 0, torch.qint8)
# The stride, padding, output padding, dilation and groups.
packed = ops.conv_transpose2d_prepack(w, None, [1, 1], [0, 0], [0, 1], [1, 2], 1)
expected = [5, 0]
print("torch", torch.__version__, "\nexpected", expected, flush=True)
for dtype in (torch.quint8, torch.qint8):
    x = torch.quantize_per_tensor(torch.full((1, 1, 1, 1), 5.0), 1.0, 0, dtype)
    actual = ops.conv_transpose2d(x, packed, 1.0, 0).int_repr().flatten().tolist()
    print("actual  ", actual, dtype, flush=True)
raise SystemExit(actual != expected)
