"""A kernel as good as any can be: it computes in float64 and rounds once.

sweep run -d examples/round_once.py
"""

import torch.nn.functional as F


def rounded_once(function):
    def kernel(input, weight, bias=None, **arguments):
        operands = (None if one is None else one.double().contiguous() for one in (input, weight, bias))
        return function(*operands, **arguments).to(input.dtype)

    return kernel


conv1d, conv2d, conv3d = map(rounded_once, (F.conv1d, F.conv2d, F.conv3d))
conv_transpose1d = rounded_once(F.conv_transpose1d)
conv_transpose2d = rounded_once(F.conv_transpose2d)
conv_transpose3d = rounded_once(F.conv_transpose3d)
