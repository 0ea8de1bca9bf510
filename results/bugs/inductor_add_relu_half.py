"""With freezing, Inductor turns a grouped bfloat16 convolution, an add and a relu into a call that asserts.

The call is add_relu, which has no half types. It needs a CPU on which oneDNN has bfloat16.
"""

import torch
from torch._inductor import config

config.freezing = True
conv = torch.nn.Conv2d(16, 2, 1, groups=2, bias=False).bfloat16().eval()
torch.nn.init.ones_(conv.weight)
x = torch.ones(1, 16, 4, 16, dtype=torch.bfloat16).to(memory_format=torch.channels_last)
other = torch.ones(1, 2, 4, 16, dtype=torch.bfloat16)
print("torch", torch.__version__, "\nexpected all 9: eight channels and the addend", flush=True)
with torch.no_grad():
    actual = torch.compile(lambda x, other: torch.relu(conv(x) + other))(x, other)
print("actual  ", actual.unique())
raise SystemExit(not (actual == 9).all())
