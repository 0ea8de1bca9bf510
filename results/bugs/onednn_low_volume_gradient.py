"""oneDNN gives a wrong bfloat16 weight gradient when a 3d kernel's only row of windows overhangs both ends.

It needs AVX-512, a channels-last input and more than one plane. With more channels it may hang or crash.
"""

import torch

x = torch.arange(1, 19, dtype=torch.bfloat16).reshape(1, 2, 3, 1, 3).to(memory_format=torch.channels_last_3d)
w = torch.ones(1, 2, 1, 3, 1, dtype=torch.bfloat16, requires_grad=True)
# Only the kernel's middle row meets the input, and it meets all of it.
expected = [0, sum(range(1, 10)), 0, 0, sum(range(10, 19)), 0]
torch.conv3d(x, w, stride=(1, 2, 1), padding=(0, 1, 0)).sum().backward()
actual = w.grad.flatten().tolist()
print("torch", torch.__version__, "\nexpected", expected, "\nactual  ", actual)
raise SystemExit(actual != expected)
