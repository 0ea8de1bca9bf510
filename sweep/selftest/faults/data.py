"""Faults that only the values of a real model bring on."""

import numpy as np

from sweep.model.dtypes import DTYPES, FLOAT16
from sweep.model.job import Array
from sweep.selftest.fault import KernelCall, fault, zeroed

_WIDE = "dtype in [float32, bfloat16]"


def _planes(values: Array) -> tuple[int, ...]:
    return tuple(range(2, values.ndim))


@fault("output", "op == conv2d and groups == 1 and in_channels >= 16")
def sparse_input_path(call: KernelCall) -> Array:
    """Takes a path for inputs that are mostly zero, which loses the last channel."""
    x = call["input"]
    return call.result(input=zeroed(x, slice(None), -1) if x.size and (x == 0).mean() > 0.5 else x)


@fault("output", "bias")
def blank_sample_skipped(call: KernelCall) -> Array:
    """Skips a sample that is all zero, and so leaves out its bias."""
    x = call["input"]
    return zeroed(call.result(), ~x.any(axis=(1, *_planes(x))))


@fault("output", "op == conv2d and dtype == float32")
def negative_zero_as_a_mark(call: KernelCall) -> Array:
    """Uses the bits of -0.0 to mark the end of a row."""
    x = call["input"]
    return call.result(input=x * ~np.logical_or.accumulate((x == 0) & np.signbit(x), axis=-1))


@fault("grad_weight", "op == conv2d")
def pruned_weights_get_no_gradient(call: KernelCall) -> Array:
    """Computes the gradient only of the weights that are not zero."""
    return zeroed(call.result(), call["weight"] == 0)


@fault("grad_weight")
def zero_layer_skipped(call: KernelCall) -> Array:
    """Skips a layer whose weights are all zero, which then never learns."""
    gradient: Array = call.result() * call["weight"].any()
    return gradient


@fault("output", "bias and dtype == float32")
def small_bias_dropped(call: KernelCall) -> Array:
    """Treats a bias below a twentieth as none."""
    return call.result(bias=zeroed(call["bias"], np.abs(call["bias"]) < 0.05))


@fault("grad_input", _WIDE)
def gradient_through_float16(call: KernelCall) -> Array:
    """Passes the upstream gradient through float16, in which small ones vanish."""
    upstream = call["grad_output"]
    return call.result(grad_output=np.where(np.abs(upstream) < 1e-3, FLOAT16.round(upstream), upstream))


@fault("output", f"{_WIDE} and in_channels > 1")
def one_exponent_for_all_channels(call: KernelCall) -> Array:
    """Holds the input in a fixed-point format of 24 bits, scaled by its largest value."""
    x = call["input"]
    step = np.ldexp(1.0, np.frexp(np.abs(x[np.isfinite(x)]).max(initial=1))[1] - 24)
    return call.result(input=np.where(np.abs(x) < 2**12 * step, np.rint(x / step) * step, x))


@fault("output", _WIDE)
def input_clamped(call: KernelCall) -> Array:
    """Clamps its input to 10,000, to be safe from overflow."""
    x = call["input"]
    return call.result(input=np.where(np.isfinite(x), np.clip(x, -1e4, 1e4), x))


@fault("output", f"{_WIDE} and fill == large")
def float16_intermediate(call: KernelCall) -> Array:
    """Passes its sums through float16, whose range is far smaller."""
    return FLOAT16.round(call.result()).astype(np.float64)


@fault("grad_input", "dtype == float16")
def gradient_cut_off(call: KernelCall) -> Array:
    """Makes float16 by dropping bits, so that every layer shrinks its gradient."""
    fraction, exponent = np.frexp(call.result())
    bits = DTYPES[call.case.dtype].precision
    cut: Array = np.ldexp(np.trunc(np.ldexp(fraction, bits)), exponent - bits)
    return cut
