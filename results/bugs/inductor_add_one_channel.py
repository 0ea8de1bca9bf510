"""With freezing, a convolution of one output channel before an add raises "could not create a memory".

It needs only a CPU. Eager mode is right.
"""

import torch
from torch._inductor import config

config.freezing = True
conv = torch.nn.Conv2d(1, 1, 1).eval()
torch.nn.init.ones_(conv.weight)
torch.nn.init.ones_(conv.bias)
x, other = torch.ones(2, 1, 4, 16), torch.ones(2, 1, 4, 16)
print("torch", torch.__version__, "\nexpected all 3: the input, the bias and the addend", flush=True)
with torch.no_grad():
    actual = torch.compile(lambda x, other: torch.relu(conv(x) + other))(x, other)
print("actual  ", actual.unique())
raise SystemExit(not (actual == 3).all())
