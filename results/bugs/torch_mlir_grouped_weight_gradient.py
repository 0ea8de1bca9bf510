"""torch-mlir's rewrite of convolution_backward ignores the groups in the weight gradient.

The result has the wrong shape, or the IR is invalid. It needs no special hardware.
"""

from importlib.metadata import version

import torch
from torch_mlir import fx


class Model(torch.nn.Module):
    def forward(self, x: torch.Tensor, gy: torch.Tensor) -> torch.Tensor:
        return torch.nn.grad.conv2d_weight(x, (4, 2, 3, 3), gy, groups=2)


x, gy = torch.ones(1, 4, 5, 5), torch.ones(1, 4, 3, 3)
expected = "tensor<4x2x3x3xf32>"
print("torch-mlir", version("torch-mlir"), "\nexpected a function that returns", expected, flush=True)
print("eager mode gives", Model()(x, gy).shape, flush=True)
module = fx.export_and_import(Model(), x, gy, output_type="linalg-on-tensors")
actual = str(module.body.operations[-1].type.results[0])
print("actual", actual)
raise SystemExit(actual != expected)
