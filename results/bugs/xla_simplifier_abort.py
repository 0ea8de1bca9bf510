"""XLA's algebraic simplifier aborts on the input gradient of some strided convolutions.

It says "Window dimensions do not match RHS shape". It needs torch-xla on a CPU.
"""

import os

os.environ["PJRT_DEVICE"] = "CPU"
import numpy as np
import torch
import torch_xla

# Each row lies in one window, and the two middle columns in two.
expected = np.tile([1, 2, 2, 1], (4, 1))
print("torch-xla", torch_xla.__version__, "\nexpected", expected.ravel(), flush=True)
x = torch.ones(2, 1, 4, 4).to("xla").requires_grad_()
w = torch.ones(1, 1, 2, 4).to("xla")
torch.conv2d(x, w, stride=2, padding=1).backward(torch.ones(2, 1, 3, 2).to("xla"))
actual = x.grad.cpu().numpy()[0, 0]
print("actual  ", actual.ravel())
raise SystemExit(not np.array_equal(actual, expected))
