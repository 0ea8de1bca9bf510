"""The CPU backward of conv2d raises for a permuted weight with one output channel and a kernel of width 1.

It needs a channels-last input and PyTorch's own kernels, which float64 picks on any CPU.
"""

import torch

x = torch.ones(1, 8, 6, 7, dtype=torch.float64).to(memory_format=torch.channels_last)
# A weight that is stored as (height, width, in, out), as TensorFlow does.
w = torch.ones(3, 1, 8, 1, dtype=torch.float64).permute(3, 2, 0, 1).requires_grad_()
print("torch", torch.__version__, "\nexpected all 28, the number of windows", flush=True)
torch.conv2d(x, w).sum().backward()
print("actual  ", w.grad.flatten().tolist())
raise SystemExit(not (w.grad == 28).all())
