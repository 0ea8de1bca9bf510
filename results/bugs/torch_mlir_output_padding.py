"""torch-mlir reads out of bounds in a transposed op with output padding and padding past the kernel's reach.

The values are wrong, or the IR is invalid. IREE runs the lowered code here, on any CPU.
"""

from importlib.metadata import version

import torch
from iree import compiler, runtime
from torch_mlir import fx


class Model(torch.nn.Module):
    def forward(self, x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
        return torch.conv_transpose2d(x, w, stride=(3, 1), padding=(1, 0), output_padding=(2, 0))


x, w = torch.tensor([3.0, 5.0]).reshape(1, 2, 1, 1), torch.ones(2, 1, 1, 1)
# The padding crops the only row that the input reaches.
print("torch-mlir", version("torch-mlir"), "\nexpected [0]", flush=True)
module = fx.export_and_import(Model(), x, w, output_type="linalg-on-tensors")
binary = compiler.compile_str(str(module), target_backends=["llvm-cpu"])
actual = runtime.load_vm_flatbuffer(binary, driver="local-sync").main(x.numpy(), w.numpy()).to_host().ravel()
print("actual  ", actual)
raise SystemExit(actual.tolist() != [0])
