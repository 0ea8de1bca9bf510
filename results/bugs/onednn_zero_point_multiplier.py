"""With a zero point, oneDNN miscomputes a depthwise layer that has over 32 filters in a group.

It needs AVX-512 with VNNI. The fbgemm engine is right.
"""

import ctypes

import torch
from torch.ao.nn.quantized.functional import conv2d

# M_PERTURB makes glibc fill fresh memory with 0x40, so that the result does not depend on luck.
ctypes.CDLL(None).mallopt(-6, 0xFF ^ 0x40)
torch.backends.quantized.engine = "onednn"
x = torch.quantize_per_tensor(torch.ones(1, 2, 1, 2), 1.0, 3, torch.quint8)
w = torch.quantize_per_tensor(torch.ones(66, 1, 1, 2), 1.0, 0, torch.qint8)
y = conv2d(x, w, None, groups=2, scale=1.0, zero_point=128).dequantize()
print("torch", torch.__version__, "\nexpected all 2\nactual  ", y.flatten().int().tolist())
raise SystemExit(bool((y != 2).any()))
