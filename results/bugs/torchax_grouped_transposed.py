"""torchax mixes up the filters of a grouped transposed convolution with several input channels in a group.

It needs only a CPU.
"""

from importlib.metadata import version

import torch
import torchax

x = torch.tensor([1.0, 10, 100, 1000]).reshape(1, 4, 1, 1)
w = torch.tensor([1.0, 2, 3, 4]).reshape(4, 1, 1, 1)
expected = [1 * 1 + 10 * 2, 100 * 3 + 1000 * 4]
with torchax.default_env():
    y = torch.nn.functional.conv_transpose2d(x.to("jax"), w.to("jax"), groups=2)
    actual = y.jax().ravel().tolist()
print("torchax", version("torchax"), "\nexpected", expected, "\nactual  ", actual)
raise SystemExit(actual != expected)
