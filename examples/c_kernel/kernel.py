"""A C kernel as a device, through ctypes.

cc -O2 -shared -fPIC examples/c_kernel/conv.c -o examples/c_kernel/libconv.so
sweep run -d examples/c_kernel/kernel.py,guard=on --sample 300 --supported
"""

import ctypes
from pathlib import Path

FORWARD_ONLY = True
library = ctypes.CDLL(Path(__file__).with_name("libconv.so"))


def supports(case):
    is_plain = case.groups == 1 and case.dilation == (1, 1) and not isinstance(case.padding, str)
    return is_plain and case.dtype == "float32"


def conv2d(input, weight, bias, stride, padding, dilation, groups):
    x, w = input.contiguous(), weight.contiguous()
    axes = zip(x.shape[2:], w.shape[2:], stride, padding, strict=True)
    size = [(n + 2 * pad - k) // step + 1 for n, k, step, pad in axes]
    y = x.new_empty(len(x), len(w), *size)
    pointers = (ctypes.c_void_p(tensor.data_ptr()) for tensor in (x, w, y))
    library.conv2d(*pointers, *x.shape[:2], len(w), *x.shape[2:], *w.shape[2:], *size, *stride, *padding)
    return y if bias is None else y + bias[:, None, None]
