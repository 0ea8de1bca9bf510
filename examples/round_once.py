"""A kernel as good as any can be: it computes in float64 and rounds once.

sweep run -d examples/round_once.py
"""

import torch.nn.functional as F


def conv2d(input, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
    bias = None if bias is None else bias.double()
    return F.conv2d(input.double(), weight.double(), bias, stride, padding, dilation, groups).to(input.dtype)


def conv_transpose2d(input, weight, bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1):
    bias = None if bias is None else bias.double()
    arguments = (stride, padding, output_padding, groups, dilation)
    return F.conv_transpose2d(input.double(), weight.double(), bias, *arguments).to(input.dtype)
