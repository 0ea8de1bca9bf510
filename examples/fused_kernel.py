"""A correct kernel that opts in to fused and quantized cases. It computes in float64, and rounds once.

sweep run deployed -d examples/fused_kernel.py
"""

import torch
import torch.nn.functional as F

CASE_FEATURES = ["fused", "quantized", "large", "misaligned"]
# Each later step is a feature of its own.
CASE_FEATURES += ["leaky_relu", "sigmoid", "silu", "gelu", "hardswish"]


def conv2d(x, w, b, stride, padding, dilation, groups, pre="none", post=(), zero_point=0, **more):
    def per_channel(name):
        return more[name].double().reshape(-1, 1, 1)

    is_quantized, real = not x.is_floating_point(), x.double() - zero_point
    real = real.relu() if pre == "relu" else real
    y = F.conv2d(real, w.double(), None if b is None else b.double(), stride, padding, dilation, groups)
    addend = more["addend"].double() if "add" in post else 0
    if is_quantized:
        y = y * per_channel("input_scale") * per_channel("weight_scale")
        addend = (addend - per_channel("output_zero_point")) * per_channel("output_scale")
    for step in post:
        if step == "batchnorm":
            y = (y - per_channel("mean")) / (per_channel("variance") + 0.25).sqrt()
            y = y * per_channel("gamma") + per_channel("beta")
        else:
            y = y + addend if step == "add" else getattr(F, step)(y)
    if is_quantized:
        y = (y / per_channel("output_scale")).round() + per_channel("output_zero_point")
        y = y.clamp(torch.iinfo(x.dtype).min, torch.iinfo(x.dtype).max)
    return y.to(x.dtype)
