"""Faults at the ends of vectors and blocks."""

import numpy as np

from sweep.model.job import Array
from sweep.selftest.fault import KernelCall, fault, zeroed


@fault("output", "op == conv2d and groups == 1 and in_channels > 16 and in_channels % 16 != 0")
def input_channel_tail(call: KernelCall) -> Array:
    """Drops the input channels after the last full block of 16."""
    return call.result(
        input=zeroed(call["input"], slice(None), slice(call.case.in_channels // 16 * 16, None))
    )


@fault("output", "bias and out_channels > 8 and out_channels % 8 != 0")
def bias_tail(call: KernelCall) -> Array:
    """Adds no bias after the last full block of 8 output channels."""
    return call.result(bias=zeroed(call["bias"], slice(call.case.out_channels // 8 * 8, None)))


@fault("output", "op == conv2d and kernel == 3 and output_size_w > 16 and output_size_w % 16 == 1")
def width_tail(call: KernelCall) -> Array:
    """Drops the one column that is left after full vectors of 16."""
    return zeroed(call.result(), ..., -1)


@fault(
    "output", "op == conv2d and kernel == 3 and stride == 1 and in_channels >= 16 and output_size % 2 == 1"
)
def winograd_corner(call: KernelCall) -> Array:
    """Drops the corner of the last, partial 2x2 tile."""
    return zeroed(call.result(), ..., -1, -1)


@fault("output", "op == conv2d and groups == 1 and in_channels > 128")
def split_sum_overwrites(call: KernelCall) -> Array:
    """Overwrites the sum with each block of 128 input channels."""
    done = (call.case.in_channels - 1) // 128 * 128
    return call.result(input=zeroed(call["input"], slice(None), slice(done)))


@fault("output", "output_size_w > 256")
def column_index_wraps(call: KernelCall) -> Array:
    """Keeps the column's index in one byte."""
    return np.take(call.result(), np.arange(call.shape[-1]) % 256, -1)


@fault("grad_weight", "batch >= 16 and groups == 1 and max(stride) > 1")
def last_sample_dropped(call: KernelCall) -> Array:
    """Leaves the last sample out when it splits a large batch over threads."""
    return call.result(grad_output=zeroed(call["grad_output"], -1))


@fault("grad_input", "batch > 32 and batch % 32 != 0")
def batch_tail(call: KernelCall) -> Array:
    """Drops the samples after the last full block of 32."""
    return zeroed(call.result(), slice(call.case.batch // 32 * 32, None))


@fault("grad_weight", "op == conv2d and groups == 24 and in_channels == 24 and stride == 2 and padding == 1")
def three_blocks_depthwise(call: KernelCall) -> Array:
    """Skips the first row of a strided depthwise layer of exactly three blocks of 8."""
    return call.result(grad_output=zeroed(call["grad_output"], ..., 0, slice(None)))


@fault("output", "op == conv2d and groups == 1 and in_channels > 48 and out_channels > 32 and min(size) > 24")
def large_tile_kernel(call: KernelCall) -> Array:
    """Has a kernel for large layers, which skips the rows after the last full tile of 8."""
    return zeroed(call.result(), ..., slice(call.shape[2] // 8 * 8, None), slice(None))


@fault("grad_bias", "out_channels >= 96 and batch * output_size_h * output_size_w > 2048")
def second_level_of_a_reduction(call: KernelCall) -> Array:
    """Sums a wide and long bias gradient in two levels, and loses the last channel in the second."""
    return zeroed(call.result(), -1)


@fault("output", "op == conv2d and bias and out_channels >= 16 and output_size == out_channels")
def bias_along_the_wrong_axis(call: KernelCall) -> Array:
    """Finds the bias's axis by its length, which fails where the image is as wide as it has channels."""
    output: Array = call.result(bias=0 * call["bias"]) + call["bias"]
    return output
