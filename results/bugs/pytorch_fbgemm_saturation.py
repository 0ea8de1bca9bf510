"""FBGEMM's depthwise kernels saturate pairs of products at 16 bits, even on a processor with VNNI.

It needs x86 and operands that use all 8 bits. PyTorch's `reduce_range` avoids it.
"""

import torch
from torch.ao.nn.quantized.functional import conv3d

torch.backends.quantized.engine = "fbgemm"
x = torch.quantize_per_tensor(torch.full((1, 16, 3, 3, 3), 255.0), 1.0, 0, torch.quint8)
w = torch.quantize_per_tensor(torch.full((16, 1, 3, 3, 3), 127.0), 1.0, 0, torch.qint8)
# One step of the output is one product, so the middle counts the 27 taps.
y = conv3d(x, w, None, padding=1, groups=16, scale=255.0 * 127, zero_point=0)
actual = y.int_repr()[0, 0, 1, 1, 1].item()
print("torch", torch.__version__, "\nexpected 27\nactual  ", actual)
raise SystemExit(actual != 27)
