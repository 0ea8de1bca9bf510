"""torch-xla computes a float64 gelu to only about 8 digits.

It needs only a CPU.
"""

import math
import os

os.environ["PJRT_DEVICE"] = "CPU"

import torch
import torch_xla

actual = torch.nn.functional.gelu(torch.tensor(-3.0, dtype=torch.float64).to("xla")).item()
expected = -3 * math.erfc(3 / math.sqrt(2)) / 2
print("torch-xla", torch_xla.__version__, "\nexpected", expected, "\nactual  ", actual)
raise SystemExit(abs(actual - expected) > 1e-13)
