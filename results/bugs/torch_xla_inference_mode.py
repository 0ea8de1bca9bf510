"""torch-xla raises "Cannot set version_counter for inference tensor" for a Conv1d under inference_mode.

A Conv2d works there, and so does a Conv1d under no_grad. It needs torch-xla on a CPU.
"""

import os

os.environ["PJRT_DEVICE"] = "CPU"
import torch
import torch_xla

layer = torch.nn.Conv1d(1, 1, 1).to("xla")
with torch.no_grad():
    expected = layer(torch.ones(1, 1, 3).to("xla")).cpu()
print("torch-xla", torch_xla.__version__, "\nexpected", expected.ravel(), flush=True)
with torch.inference_mode():
    actual = layer(torch.ones(1, 1, 3).to("xla")).cpu()
print("actual  ", actual.ravel())
raise SystemExit(not torch.equal(actual, expected))
