"""A kernel's whole test suite. The second test fails, to show what a failure looks like.

pytest examples/test_my_kernel.py
"""

import torch.nn.functional as F

import sweep


def my_conv(input, weight, bias, stride, padding, dilation, groups, block=1):
    """conv2d as a matrix product. It takes the input channels in blocks, and has no tail."""
    x = F.pad(input, [padding[1], padding[1], padding[0], padding[0]])
    windows = x.unfold(2, weight.shape[2], stride[0]).unfold(3, weight.shape[3], stride[1])
    used = x.shape[1] // block * block or x.shape[1]
    y = (windows[:, :used].permute(0, 2, 3, 1, 4, 5).flatten(3) @ weight[:, :used].flatten(1).T).movedim(3, 1)
    return y if bias is None else y + bias[:, None, None]


def supports(case):
    is_plain = case.groups == 1 and case.dilation == (1, 1) and not isinstance(case.padding, str)
    return is_plain and case.dtype == "float32"


def test_conv2d():
    sweep.assert_correct(conv2d=my_conv, supports=supports)


def test_conv2d_in_blocks_of_8():
    sweep.assert_correct(conv2d=lambda *given: my_conv(*given, block=8), supports=supports)
