"""oneDNN leaves rows of the output unwritten when one strided window spans a single channels-last channel.

It needs AVX-512. In bfloat16 and int8 a group of one channel is enough. OpenVINO shows it too.
"""

import numpy as np
import torch

x = np.arange(12, dtype=np.float32).reshape(2, 1, 2, 3)
# The only window of a row adds its first two values.
expected = x[..., 0] + x[..., 1]
channels_last = torch.tensor(x).to(memory_format=torch.channels_last)
actual = torch.conv2d(channels_last, torch.ones(1, 1, 1, 2), stride=(1, 2)).numpy()[..., 0]
print("torch", torch.__version__, "\nexpected", expected.ravel(), "\nactual  ", actual.ravel())
raise SystemExit(not np.array_equal(actual, expected))
