"""oneDNN gives a wrong bfloat16 weight gradient when a padded volume is shallower than the kernel.

It needs AVX-512 and a channels-last operand.
"""

import torch

x = torch.tensor([3, 5], dtype=torch.bfloat16).reshape(1, 2, 1, 1, 1)
w = torch.ones(2, 1, 2, 1, 1, dtype=torch.bfloat16).to(memory_format=torch.channels_last_3d).requires_grad_()
# Each of a channel's two taps meets its single input value once.
expected = [3, 3, 5, 5]
torch.conv3d(x, w, padding=(1, 0, 0), groups=2).sum().backward()
actual = w.grad.flatten().tolist()
print("torch", torch.__version__, "\nexpected", expected, "\nactual  ", actual)
raise SystemExit(actual != expected)
