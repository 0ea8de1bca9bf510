"""conv2d as a matrix product, with a bug for sweep to find: it uses the height's dilation on both axes.

sweep run -d examples/unfold_kernel.py
"""

import torch.nn.functional as F


def supports(case):
    if isinstance(case.padding, str):
        return "it takes its padding as numbers"
    return True if case.groups == 1 else "groups are not written yet"


def conv2d(input, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
    kernel = weight.shape[2:]
    columns = F.unfold(input, kernel, dilation[0], padding, stride)  # the cure: `dilation` for `dilation[0]`
    output = weight.flatten(1) @ columns
    height = (input.shape[2] + 2 * padding[0] - dilation[0] * (kernel[0] - 1) - 1) // stride[0] + 1
    output = output.unflatten(2, (height, output.shape[2] // height))
    return output if bias is None else output + bias[:, None, None]
