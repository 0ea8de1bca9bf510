"""With a zero point, oneDNN fills the rows whose window lies in the padding from memory that was never set.

It needs AVX-512 with VNNI, one input channel, and an output of at least 5 columns.
"""

import ctypes

import torch
from torch.ao.nn.quantized.functional import conv2d

# M_PERTURB makes glibc fill fresh memory with 0x40. Zeros there would hide the bug.
ctypes.CDLL(None).mallopt(-6, 0xFF ^ 0x40)
torch.backends.quantized.engine = "onednn"
x = torch.quantize_per_tensor(torch.ones(1, 1, 1, 5), 1.0, 3, torch.quint8)
w = torch.quantize_per_tensor(torch.ones(1, 1, 2, 1), 1.0, 0, torch.qint8)
y = conv2d(x, w, None, padding=(2, 0), scale=1.0, zero_point=128).dequantize()
expected, actual = [0, 1, 1, 0], y[0, 0, :, 0].tolist()
print("torch", torch.__version__, "\nexpected", expected, "\nactual  ", actual)
raise SystemExit(actual != expected)
