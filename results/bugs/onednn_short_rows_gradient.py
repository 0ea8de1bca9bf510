"""oneDNN leaves a bfloat16 weight gradient unwritten when the input's rows are shorter than the stride.

It needs AVX-512 and a channels-last operand. The result is whatever the memory held.
"""

import ctypes

import torch

# M_PERTURB makes glibc fill fresh memory with 0x40, so that what is never written shows as 3.
ctypes.CDLL(None).mallopt(-6, 0xFF ^ 0x40)
x = torch.tensor([5, 7], dtype=torch.bfloat16).reshape(1, 2, 1, 1)
w = torch.ones(1, 2, 1, 2, dtype=torch.bfloat16).to(memory_format=torch.channels_last).requires_grad_()
# There is one window. Its first tap lies in the padding, and its second on the input.
expected = [0, 5, 0, 7]
torch.conv2d(x, w, stride=(1, 2), padding=(0, 1)).sum().backward()
actual = w.grad.flatten().tolist()
print("torch", torch.__version__, "\nexpected", expected, "\nactual  ", actual)
raise SystemExit(actual != expected)
