"""torch-mlir has no lowering for the input gradient when the padding passes the kernel's reach.

It needs no special hardware.
"""

from importlib.metadata import version

import torch
from torch_mlir import fx


class Model(torch.nn.Module):
    def forward(self, w: torch.Tensor, gy: torch.Tensor) -> torch.Tensor:
        return torch.nn.grad.conv1d_input((1, 1, 1), w, gy, padding=1)


w, gy = torch.ones(1, 1, 1), torch.ones(1, 1, 3)
expected = "tensor<1x1x1xf32>"
print("torch-mlir", version("torch-mlir"), "\nexpected a function that returns", expected, flush=True)
print("eager mode gives", Model()(w, gy).shape, flush=True)
module = fx.export_and_import(Model(), w, gy, output_type="linalg-on-tensors")
actual = str(module.body.operations[-1].type.results[0])
print("actual", actual)
raise SystemExit(actual != expected)
