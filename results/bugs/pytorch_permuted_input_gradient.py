"""The CPU backward of a grouped conv2d gives a wrong weight gradient for a permuted input of height 1.

It needs a channels-last weight and PyTorch's own kernels, which float64 picks on any CPU.
"""

import numpy as np
import torch

# An input that is stored as (height, width, channels, batch).
x = torch.arange(18, dtype=torch.float64).reshape(1, 3, 6, 1).permute(3, 2, 0, 1)
w = torch.ones(2, 3, 1, 2, dtype=torch.float64).to(memory_format=torch.channels_last).requires_grad_()
# Each tap meets two neighbours of its channel.
rows = x.numpy()[0, :, 0]
expected = (rows[:, :2] + rows[:, 1:]).ravel()
torch.conv2d(x, w, groups=2).sum().backward()
actual = w.grad.numpy().ravel()
print("torch", torch.__version__, "\nexpected", expected, "\nactual  ", actual)
raise SystemExit(not np.array_equal(actual, expected))
