"""A depthwise conv2d in Triton. Without a GPU it runs under Triton's interpreter.

sweep run -d examples/triton_kernel.py --sample 30 --supported
"""

import os

import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
FORWARD_ONLY = True
os.environ.setdefault("TRITON_INTERPRET", str(int(DEVICE == "cpu")))

import triton  # noqa: E402 - it reads that switch as it is imported
import triton.language as tl  # noqa: E402


@triton.jit
def depthwise(
    x, w, y, channels, H, W, OH, OW, SH, SW, PH, PW, KH: tl.constexpr, KW: tl.constexpr, B: tl.constexpr
):
    plane, places = tl.program_id(0), tl.program_id(1) * B + tl.arange(0, B)
    total = tl.zeros([B], tl.float32)
    for tap in tl.static_range(KH * KW):
        row, column = places // OW * SH + tap // KW - PH, places % OW * SW + tap % KW - PW
        inside = (row >= 0) & (row < H) & (column >= 0) & (column < W)
        values = tl.load(x + (plane * H + row) * W + column, inside, other=0)
        total += tl.where(inside, values * tl.load(w + plane % channels * KH * KW + tap), 0)
    tl.store(y + plane * OH * OW + places, total, places < OH * OW)


def supports(case):
    is_depthwise = case.in_channels == case.out_channels == case.groups and case.dilation == (1, 1)
    is_plain = case.dtype == "float32" and not case.bias and not isinstance(case.padding, str)
    # The interpreter takes a millisecond for each tap of each plane.
    return is_depthwise and is_plain and 0 < case.batch * case.groups <= 16


def conv2d(input, weight, bias, stride, padding, dilation, groups):
    x, w = input.contiguous(), weight.contiguous()
    axes = zip(x.shape[2:], w.shape[2:], stride, padding, strict=True)
    size = [(n + 2 * pad - k) // step + 1 for n, k, step, pad in axes]
    y = x.new_empty(*x.shape[:2], *size)
    grid = len(x) * groups, triton.cdiv(size[0] * size[1], 256)
    depthwise[grid](x, w, y, *x.shape[1:], *size, *stride, *padding, *w.shape[2:], 256)
    return y
