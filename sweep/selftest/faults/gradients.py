"""Faults of one gradient."""

import numpy as np

from sweep.model.job import Array
from sweep.selftest.fault import KernelCall, fault


@fault("grad_input", "op == conv2d and kernel_w % 2 == 0")
def unflipped_gradient(call: KernelCall) -> Array:
    """Forgets to flip an even kernel in the input gradient."""
    return call.result(weight=np.flip(call["weight"], 3))


@fault("grad_input", "op == conv2d and stride_h > 1 and dilation_h > 1 and kernel_h > 1")
def gradient_ignores_dilation(call: KernelCall) -> Array:
    """Ignores the dilation in a strided input gradient."""
    return call.result(dilation=(1, call.case.dilation[1]))


@fault(
    "grad_input",
    "op == conv2d and padding_mode == explicit "
    "and (size_h + 2 * padding_h - dilation_h * (kernel_h - 1) - 1) % stride_h > 0",
)
def stride_remainder(call: KernelCall) -> Array:
    """Gives an input gradient without the rows that the stride leaves over."""
    return call.result()[:, :, :-1]


@fault("grad_weight", "op == conv2d and groups == 1 and in_channels == out_channels and in_channels > 1")
def swapped_gradient_axes(call: KernelCall) -> Array:
    """Does not swap the weight gradient's first two axes back."""
    return call.result().swapaxes(0, 1)


@fault("grad_weight", "groups > 1")
def upstream_ignored(call: KernelCall) -> Array:
    """Takes the upstream gradient of a grouped op for all ones."""
    return call.result(grad_output=np.ones(call.case.shapes["grad_output"]))


@fault("grad_weight", "op == conv_transpose2d and output_padding_h > 0 and padding_h > 0")
def gradient_ignores_output_padding(call: KernelCall) -> Array:
    """Leaves the output padding out of the weight gradient."""
    return call.result(output_padding=(0, 0))


@fault("grad_weight", "grads == weight and max(padding) > 0")
def weight_gradient_alone(call: KernelCall) -> Array:
    """Ignores the padding when only the weight gradient is asked for."""
    return call.result(padding=(0,) * call.case.rank)


@fault("grad_bias", "batch > 1")
def bias_gradient_mean(call: KernelCall) -> Array:
    """Averages the bias gradient over the batch."""
    return call.result() / call.case.batch


@fault("grad_bias", "grads == bias")
def bias_gradient_shape(call: KernelCall) -> Array:
    """Keeps the summed axes when only the bias gradient is asked for."""
    return call.result().reshape(1, -1, *[1] * call.case.rank)
