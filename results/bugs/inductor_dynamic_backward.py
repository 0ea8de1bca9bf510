"""Once sizes are dynamic, the backward of a 2d convolution still asserts the strides of one size.

It needs only a CPU. The second size makes the graph dynamic, and the third raises.
"""

import torch

conv = torch.compile(lambda x, weight: torch.nn.functional.conv2d(x, weight))
weight = torch.ones(4, 2, 3, 3, requires_grad=True)
print("torch", torch.__version__, "\nexpected three gradients", flush=True)
for size in (17, 14, 11):
    conv(torch.ones(2, 2, size, size, requires_grad=True), weight).sum().backward()
    print("a gradient at size", size, flush=True)
