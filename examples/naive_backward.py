"""A gradient rewrite as it is often first written. It holds only for some cases; find out which:

sweep run -d cpu,backward=examples/naive_backward.py:convolution_backward --where "op == conv2d" --out naive
sweep explain naive
"""

import torch.nn.functional as F


def convolution_backward(gy, x, w, bias_sizes, stride, padding, dilation, transposed, extra, groups, mask):
    if transposed or x.dim() != 4:
        raise NotImplementedError("only conv2d")
    grad_input = grad_weight = grad_bias = None
    if mask[0]:
        full = [k - 1 - p for k, p in zip(w.shape[2:], padding, strict=True)]
        grad_input = F.conv2d(gy, w.flip(2, 3).transpose(0, 1), padding=full)
    if mask[1]:
        grad_weight = F.conv2d(x.transpose(0, 1), gy.transpose(0, 1), padding=padding).transpose(0, 1)
    if mask[2]:
        grad_bias = gy.sum((0, 2, 3))
    return grad_input, grad_weight, grad_bias
