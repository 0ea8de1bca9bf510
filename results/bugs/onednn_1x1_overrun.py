"""oneDNN overruns a buffer in the weight gradient of a strided channels-last 1x1 layer of few channels.

The gradient is wrong, or the process crashes or hangs. In float32 it needs the AVX2 kernels, which the
switch below picks. On some processors with AVX-512 the same happens in bfloat16.
"""

import faulthandler
import os

os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX2"
import numpy as np
import torch

faulthandler.enable()
faulthandler.dump_traceback_later(30, exit=True)
x = np.random.default_rng(0).integers(-3, 4, (16, 2, 8, 8)).astype(np.float32)
# Each weight's gradient is the sum of the inputs that it meets.
expected = np.tile(x[:, :, ::2, ::2].sum((0, 2, 3)), (16, 1))
print("torch", torch.__version__, "\nexpected", expected.ravel(), flush=True)
w = torch.ones(16, 2, 1, 1, requires_grad=True)
torch.conv2d(torch.tensor(x).to(memory_format=torch.channels_last), w, stride=2).sum().backward()
actual = w.grad.numpy().reshape(16, 2)
print("actual  ", actual.ravel())
raise SystemExit(not np.array_equal(actual, expected))
