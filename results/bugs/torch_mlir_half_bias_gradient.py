"""torch-mlir sums the gradient of a bfloat16 bias in bfloat16, which sticks at 256.

It needs no special hardware.
"""

import re
from importlib.metadata import version

import torch
from torch_mlir import fx


class Model(torch.nn.Module):
    def forward(self, gy: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
        numbers = [1], [1, 1], [0, 0], [1, 1], False, [0, 0], 1, [False, False, True]
        return torch.ops.aten.convolution_backward(gy, gy, w, *numbers)[2]


gy, w = torch.ones(16, 1, 5, 6).bfloat16(), torch.ones(1, 1, 1, 1).bfloat16()
print("torch-mlir", version("torch-mlir"), "\neager mode gives", Model()(gy, w).item())
module = fx.export_and_import(Model(), gy, w, output_type="linalg-on-tensors")
actual = set(re.findall(r"arith.addf .* : (\w+)", str(module)))
print("expected additions in f32\nactual  ", *actual)
raise SystemExit(actual != {"f32"})
