"""oneDNN gives a wrong bfloat16 weight gradient for a grouped 1x1 layer that has a dilation.

It needs AVX-512 with bfloat16 instructions, and rows of at least 29 elements. A dilation changes nothing in
a 1x1 kernel. The result depends on what the memory held.
"""

import ctypes

import torch

# M_PERTURB makes glibc fill fresh memory with 0x40.
ctypes.CDLL(None).mallopt(-6, 0xFF ^ 0x40)
x = torch.ones(1, 2, 2, 29, dtype=torch.bfloat16).to(memory_format=torch.channels_last)
w = torch.ones(2, 1, 1, 1, dtype=torch.bfloat16, requires_grad=True)
expected = [58, 58]
torch.conv2d(x, w, dilation=(2, 1), groups=2).sum().backward()
actual = w.grad.flatten().tolist()
print("torch", torch.__version__, "\nexpected", expected, "\nactual  ", actual)
raise SystemExit(actual != expected)
