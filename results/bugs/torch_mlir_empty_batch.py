"""torch-mlir divides by zero as it rewrites the strided weight gradient of an empty batch.

The process dies of SIGFPE. It needs no special hardware.
"""

from importlib.metadata import version

import torch
from torch_mlir import fx


class Model(torch.nn.Module):
    def forward(self, x: torch.Tensor, gy: torch.Tensor) -> torch.Tensor:
        return torch.nn.grad.conv2d_weight(x, (4, 2, 3, 3), gy, stride=2)


x, gy = torch.ones(0, 2, 5, 5), torch.ones(0, 4, 2, 2)
expected = "tensor<4x2x3x3xf32>"
print("torch-mlir", version("torch-mlir"), "\nexpected a function that returns", expected, flush=True)
print("eager mode gives", Model()(x, gy).shape, flush=True)
module = fx.export_and_import(Model(), x, gy, output_type="linalg-on-tensors")
actual = str(module.body.operations[-1].type.results[0])
print("actual", actual)
raise SystemExit(actual != expected)
