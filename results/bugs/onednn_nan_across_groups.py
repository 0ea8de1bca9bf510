"""In bfloat16, oneDNN lets a NaN reach another group when a group has an odd number of channels.

It needs AVX-512 with BF16 and a channels-last operand.
"""

import torch

x = torch.ones(2, 6, 1, 7, dtype=torch.bfloat16)
x[:, 3] = torch.nan
w = torch.ones(8, 3, 1, 2, dtype=torch.bfloat16).to(memory_format=torch.channels_last)
# The first group has three channels and two taps, all of them ones. The NaN is in the second.
actual = torch.conv2d(x, w, stride=(1, 2), groups=2)[:, :4]
print("torch", torch.__version__, "\nexpected all 6\nactual  ", actual.flatten().tolist())
raise SystemExit(not (actual == 6).all())
