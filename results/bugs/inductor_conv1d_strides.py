"""Inductor asserts the wrong strides for the results and gradients of a conv1d with a channels-last operand.

It needs only a CPU. Eager mode is right.
"""

import torch

x, w = torch.ones(1, 2, 4), torch.ones(2, 2, 2).transpose(1, 2).requires_grad_()
print("torch", torch.__version__, "\nexpected all 3, the number of windows", flush=True)
torch.compile(lambda x, w: torch.conv1d(x, w))(x, w).sum().backward()
print("actual  ", w.grad.flatten().tolist())
raise SystemExit(not (w.grad == 3).all())
