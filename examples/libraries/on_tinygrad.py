"""tinygrad, forward and backward. It needs `pip install tinygrad`, and clang for its CPU device.

sweep run -d examples/libraries/on_tinygrad.py --sample 100 --supported
"""

from tinygrad import Tensor

ARRAYS = "numpy"


def supports(case):
    # It compiles a program for each case.
    return case.dtype == "float32" and case.batch > 0 and case.elements < 100_000


def _convolve(x, w, b, stride, padding, dilation, transposed, output_padding, groups):
    if transposed:
        return x.conv_transpose2d(w, b, groups, stride, dilation, padding, output_padding)
    return x.conv2d(w, b, groups, stride, dilation, padding)


def convolution(x, w, b, *geometry):
    return _convolve(Tensor(x), Tensor(w), None if b is None else Tensor(b), *geometry).numpy()


def convolution_backward(gy, x, w, bias_sizes, *rest):
    leaves = [Tensor(x), Tensor(w), Tensor.zeros(gy.shape[1]).contiguous()]
    y, wanted = _convolve(*leaves, *rest[:-1]), zip(leaves, rest[-1], strict=True)
    return [y.gradient(one, gradient=Tensor(gy))[0].numpy() if asked else None for one, asked in wanted]
