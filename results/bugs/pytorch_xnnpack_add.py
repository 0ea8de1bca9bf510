"""PyTorch's qint8 add mixes up the axes after a convolution with one output channel or position.

It needs the engine qnnpack, which uses XNNPACK for qint8. Some shapes give an error instead.
"""

import torch

torch.backends.quantized.engine = "qnnpack"
ops = torch.ops.quantized
x, w, addend = (
    torch.quantize_per_tensor(one, 1.0, 0, torch.qint8)
    for one in (torch.ones(1, 1, 1, 1), torch.ones(2, 1, 1, 1), torch.tensor([10.0, 20]).view(1, 2, 1, 1))
)
y = ops.conv2d(x, ops.conv2d_prepack(w, None, [1, 1], [0, 0], [1, 1], 1), 1.0, 0)
expected, actual = [11, 21], ops.add(y, addend, 1.0, 0).int_repr().flatten().tolist()
print("torch", torch.__version__, "\nexpected", expected, "\nactual  ", actual)
raise SystemExit(actual != expected)
