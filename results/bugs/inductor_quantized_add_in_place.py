"""With freezing, Inductor adds a quantized convolution onto the caller's tensor, which it overwrites.

It needs an x86 CPU and a channels-last addend. The graph is the one that export quantization leaves.
"""

import torch
import torch.ao.quantization.fx._decomposed
from torch._inductor import config

config.freezing = True
ops, uint8 = torch.ops.quantized_decomposed, (1.0, 0, 0, 255, torch.uint8)
layer = torch.nn.Module()
layer.register_buffer("w", torch.ones(8, 4, 3, 3, dtype=torch.int8))
layer.register_buffer("scales", torch.ones(8))
layer.register_buffer("zeros", torch.zeros(8, dtype=torch.int64))


def model(x: torch.Tensor, addend: torch.Tensor) -> torch.Tensor:
    w = ops.dequantize_per_channel(layer.w, layer.scales, layer.zeros, 0, -128, 127, torch.int8)
    y = torch.conv2d(ops.dequantize_per_tensor(x, *uint8), w)
    return ops.quantize_per_tensor(y + ops.dequantize_per_tensor(addend, *uint8), *uint8)


x = torch.ones(1, 4, 5, 5, dtype=torch.uint8)
addend = torch.ones(1, 8, 3, 3, dtype=torch.uint8).to(memory_format=torch.channels_last)
compiled = torch.compile(model)
with torch.no_grad():
    expected, actual = ([int(one(x, addend).max()) for _ in range(3)] for one in (model, compiled))
print(
    "torch", torch.__version__, "\nexpected, in three calls", expected, "\nactual                  ", actual
)
raise SystemExit(actual != expected)
