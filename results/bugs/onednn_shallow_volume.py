"""oneDNN gets a padded volume of one channel wrong when it is shallower than the kernel.

It needs AVX-512 with BF16 and a channels-last input. Quantized convolutions show it with VNNI.
"""

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

random = np.random.default_rng(0)
x, w = random.integers(-3, 4, (1, 1, 1, 4, 3)), random.integers(-3, 4, (16, 1, 3, 3, 2))
# Only the kernel's middle plane meets the input.
expected = np.einsum("hwij,oij->ohw", sliding_window_view(x[0, 0, 0], (3, 2)), w[:, 0, 1])
channels_last = torch.tensor(x).bfloat16().to(memory_format=torch.channels_last_3d)
y = torch.conv3d(channels_last, torch.tensor(w).bfloat16(), padding=(1, 0, 0))
actual = y.float().numpy()[0, :, 0]
print("torch", torch.__version__, "\nexpected", expected[:2].ravel(), "\nactual  ", actual[:2].ravel())
raise SystemExit(not np.array_equal(actual, expected))
