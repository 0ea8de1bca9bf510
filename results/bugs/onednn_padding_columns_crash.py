"""oneDNN crashes on a dilated channels-last convolution whose windows have all their columns in the padding.

The float32 case needs a bias, and AVX2 or AVX-512. The bfloat16 case needs AVX-512 with BF16, and
quantized convolutions crash likewise with VNNI. Give `bfloat16` as an argument to run only that case.
"""

import faulthandler
import sys

import torch

faulthandler.enable()
print("torch", torch.__version__)
if "bfloat16" not in sys.argv:
    print("float32: expected the bias, so all ones", flush=True)
    w = torch.ones(4, 1, 2, 1).to(memory_format=torch.channels_last)
    y = torch.conv2d(torch.ones(1, 2, 2, 1), w, torch.ones(4), (1, 2), (0, 1), (1, 2), groups=2)
    print("actual", y.flatten())
    assert (y == 1).all()
print("bfloat16: expected all zeros", flush=True)
x = torch.ones(1, 1, 4, 4, 1, dtype=torch.bfloat16).to(memory_format=torch.channels_last_3d)
y = torch.conv3d(x, torch.ones(16, 1, 1, 1, 1, dtype=torch.bfloat16), stride=2, padding=1, dilation=2)
print("actual", y.unique())
assert (y == 0).all()
