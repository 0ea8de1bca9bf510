"""Faults of memory layouts."""

import numpy as np

from sweep.model.job import Array
from sweep.selftest.fault import KernelCall, fault


@fault("output", "input_layout == channels_last and groups > 1 and max(dilation) > 1")
def channels_last_input(call: KernelCall) -> Array:
    """Reads a channels-last input as contiguous in its grouped, dilated fallback."""
    return call.result(input=call.misread("input"))


@fault("output", "op == conv2d and weight_layout == channels_last and batch == 1 and out_channels >= 64")
def channels_last_weight(call: KernelCall) -> Array:
    """Writes channels-last into a contiguous output, for one sample and a channels-last weight."""
    return np.moveaxis(call.result(), 1, -1).reshape(call.shape)


@fault(
    "output",
    "op == conv_transpose2d and in_channels == 1 and weight_layout == channels_last "
    "and input_layout == contiguous",
)
def ambiguous_layout(call: KernelCall) -> Array:
    """Writes to a copy of the output where one input channel makes the layout ambiguous."""
    return call.unwritten()


@fault("output", "input_layout == strided")
def ignored_strides(call: KernelCall) -> Array:
    """Reads a view with gaps as contiguous."""
    return call.result(input=call.misread("input"))


@fault("grad_input", "weight_layout == permuted")
def permuted_weight(call: KernelCall) -> Array:
    """Takes any dense weight for contiguous in the input gradient."""
    return call.result(weight=call.misread("weight"))


@fault("grad_weight", "grad_layout == channels_last and input_layout != channels_last")
def gradient_layout(call: KernelCall) -> Array:
    """Assumes that the upstream gradient has the input's layout."""
    return call.result(grad_output=call.misread("grad_output"))


@fault("grad_bias", "grad_layout == expanded")
def expanded_gradient(call: KernelCall) -> Array:
    """Sums the memory of an expanded gradient, which holds one value."""
    return np.full(call.shape, call["grad_output"].flat[:1].sum())


@fault(
    "grad_weight",
    "op == conv2d and kernel == 1 and stride == 2 and input_layout == channels_last "
    "and in_channels < 8 and batch >= 16",
)
def strided_pointwise(call: KernelCall) -> Array:
    """Mixes up the samples of a narrow, strided, channels-last 1x1 layer."""
    return call.result(input=np.roll(call["input"], 1, 0))


@fault("output", "input_layout == misaligned")
def address_rounded_down(call: KernelCall) -> Array:
    """Loads its input from the aligned address before it."""
    return _from_the_start_of_its_memory(call, "input")


@fault("grad_input", "weight_layout == offset")
def storage_offset_ignored(call: KernelCall) -> Array:
    """Reads a contiguous slice from the start of the tensor that it was cut from."""
    return _from_the_start_of_its_memory(call, "weight")


def _from_the_start_of_its_memory(call: KernelCall, role: str) -> Array:
    tensor = call.given[role]
    return call.result(**{role: call.read(tensor.as_strided(tensor.shape, tensor.stride(), 0))})


@fault("grad_weight", "grad_layout == channel_slice and batch > 1")
def sample_stride_assumed(call: KernelCall) -> Array:
    """Takes a gradient whose planes are dense for contiguous, as the backward of `cat` disproves."""
    return call.result(grad_output=call.misread("grad_output"))


@fault("output", "bias_layout == strided and out_channels > 1")
def strided_bias_misread(call: KernelCall) -> Array:
    """Makes the input and the weight contiguous, but not the bias."""
    return call.result(bias=call.misread("bias"))
