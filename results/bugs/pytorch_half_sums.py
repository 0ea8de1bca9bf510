"""PyTorch's own CPU kernels add each sample's part of a weight gradient in float16, which sticks at 2,048.

It needs only a CPU.
"""

import torch

torch.backends.mkldnn.enabled = False
w = torch.ones(1, 1, 1, dtype=torch.float16, requires_grad=True)
torch.conv_transpose1d(torch.ones(4096, 1, 1, dtype=torch.float16), w).sum().backward()
print("torch", torch.__version__, "\nexpected 4096\nactual  ", w.grad.item())
raise SystemExit(w.grad.item() != 4096)
