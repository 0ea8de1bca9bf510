"""With freezing, Inductor fuses a relu6 or an add into a quantized conv1d, whose kernel has neither.

It needs an x86 CPU. The graph is the one that export quantization leaves, and eager mode runs it.
"""

import torch
import torch.ao.quantization.fx._decomposed
from torch._inductor import config

config.freezing = True
ops, uint8 = torch.ops.quantized_decomposed, (1.0, 0, 0, 255, torch.uint8)
layer = torch.nn.Module()
layer.register_buffer("w", torch.ones(8, 4, 3, dtype=torch.int8))
layer.register_buffer("scales", torch.ones(8))
layer.register_buffer("zeros", torch.zeros(8, dtype=torch.int64))


def model(x: torch.Tensor) -> torch.Tensor:
    w = ops.dequantize_per_channel(layer.w, layer.scales, layer.zeros, 0, -128, 127, torch.int8)
    y = torch.conv1d(ops.dequantize_per_tensor(x, *uint8), w)
    return ops.quantize_per_tensor(torch.nn.functional.hardtanh(y, 0.0, 6.0), *uint8)


print("torch", torch.__version__, "\nexpected all 6: twelve ones, clipped", flush=True)
with torch.no_grad():
    actual = torch.compile(model)(torch.ones(1, 4, 9, dtype=torch.uint8))
print("actual  ", actual.unique())
raise SystemExit(not (actual == 6).all())
