"""MLX, forward and backward. It needs `pip install "mlx[cpu]"`.

sweep run -d examples/libraries/on_mlx.py
"""

import mlx.core as mx

ARRAYS = "numpy"
LAYOUT, WEIGHT_LAYOUT = "NHWC", "OHWI"
UNSUPPORTED = ValueError  # it declares its limits so


def supports(case):
    return case.dtype in ("float32", "float16") and (case.groups == 1 or not case.transposed)


def _convolve(x, w, stride, padding, dilation, transposed, output_padding, groups):
    numbers = [one[0] if len(one) == 1 else tuple(one) for one in (stride, padding, dilation, output_padding)]
    if transposed:
        return getattr(mx, f"conv_transpose{len(stride)}d")(x, w.swapaxes(0, -1), *numbers, groups)
    return getattr(mx, f"conv{len(stride)}d")(x, w, *numbers[:3], groups)


def convolution(x, w, b, *geometry):
    return _convolve(mx.array(x), mx.array(w), *geometry) + (0 if b is None else mx.array(b))


def convolution_backward(gy, x, w, bias_sizes, *rest):
    _, (gx, gw) = mx.vjp(lambda x, w: _convolve(x, w, *rest[:-1]), [mx.array(x), mx.array(w)], [mx.array(gy)])
    return gx, gw, mx.array(gy).astype(mx.float32).sum(tuple(range(gy.ndim - 1))).astype(gx.dtype)
