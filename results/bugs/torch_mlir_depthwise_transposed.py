"""torch-mlir lowers a depthwise transposed convolution to an invalid tensor.collapse_shape.

The input gradient of a depthwise conv2d, which it rewrites to that op, fails too.
It needs no special hardware.
"""

from importlib.metadata import version

import torch
from torch_mlir import fx


class Model(torch.nn.Module):
    def forward(self, x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
        return torch.conv_transpose2d(x, w, groups=2)


x, w = torch.ones(1, 2, 3, 3), torch.ones(2, 1, 2, 2)
expected = "tensor<1x2x4x4xf32>"
print("torch-mlir", version("torch-mlir"), "\nexpected a function that returns", expected, flush=True)
print("eager mode gives", Model()(x, w).shape, flush=True)
module = fx.export_and_import(Model(), x, w, output_type="linalg-on-tensors")
actual = str(module.body.operations[-1].type.results[0])
print("actual", actual)
raise SystemExit(actual != expected)
