"""Faults of indices and borders."""

import numpy as np

from sweep.model.job import Array
from sweep.selftest.fault import KernelCall, fault, zeroed


@fault("output", "op == conv2d and max(kernel) > 1")
def flipped_kernel(call: KernelCall) -> Array:
    """Convolves where it should correlate."""
    return call.result(weight=np.flip(call["weight"], (2, 3)))


@fault("output", "op == conv2d and kernel_h == kernel_w and kernel_h > 3")
def transposed_taps(call: KernelCall) -> Array:
    """Swaps the height and width of large square kernels."""
    return call.result(weight=call["weight"].swapaxes(2, 3))


@fault("output", "op == conv2d and stride_h != stride_w")
def swapped_strides(call: KernelCall) -> Array:
    """Swaps the strides of height and width."""
    return call.result(stride=call.case.stride[::-1])


@fault("output", "op == conv2d and dilation_h != dilation_w and kernel_w > 1")
def one_dilation(call: KernelCall) -> Array:
    """Uses the height's dilation on both axes."""
    return call.result(dilation=call.case.dilation[:1] * 2)


@fault("output", "op == conv_transpose2d and padding_h != padding_w")
def one_padding(call: KernelCall) -> Array:
    """Uses the width's padding on both axes of a transposed op."""
    return call.result(padding=call.case.leading_pads[1:] * 2)


@fault("output", "op == conv2d and padding_w > 0 and stride_w > 1")
def replicated_border(call: KernelCall) -> Array:
    """Pads strided rows with their edge values instead of zeros."""
    (top, _), sides = call.case.pads
    padded = np.pad(call["input"], [(0, 0), (0, 0), (0, 0), sides], "edge")
    return call.result(input=padded, size=padded.shape[2:], padding=(top, 0))


@fault("output", "op == conv2d and padding_h >= kernel_h and kernel_h > 1 and dilation_h == 1")
def clipped_padding(call: KernelCall) -> Array:
    """Limits the padding to the kernel's reach."""
    return call.result(padding=(call.case.kernel[0] - 1, call.case.leading_pads[1]))


@fault("output", "op == conv2d and kernel == 1 and stride == 1 and max(padding) > 0")
def pointwise_padding(call: KernelCall) -> Array:
    """Takes the 1x1 fast path, which knows no padding."""
    return call.result(padding=(0, 0))


@fault("output", "op == conv2d and stride_w > kernel_w and kernel_w > 1")
def clipped_stride(call: KernelCall) -> Array:
    """Limits the stride to the kernel's width."""
    return call.result(stride=(call.case.stride[0], call.case.kernel[1]))


@fault("output", "padding == same and dilation_w * (kernel_w - 1) % 2 == 1")
def same_pads_in_front(call: KernelCall) -> Array:
    """Puts the odd one of `same` padding before the row."""
    padded = np.pad(call["input"], [(0, 0)] * (call.case.rank + 1) + [(1, 0)])
    return call.result(input=padded, size=padded.shape[2:])


@fault("output", "op == conv2d and size_h == 1 and kernel_h > 1")
def single_row(call: KernelCall) -> Array:
    """Takes a one-row image for 1d, and uses the kernel's first row."""
    weight = call["weight"]
    return call.result(weight=np.broadcast_to(weight[:, :, :1], weight.shape))


@fault("output", "output_padding_w > 0")
def blank_output_padding(call: KernelCall) -> Array:
    """Fills the output padding with zeros, though taps and the bias land there."""
    return zeroed(call.result(), ..., slice(-call.case.output_padding[-1], None))


@fault("output", "output_padding_h >= stride_h")
def output_padding_wraps(call: KernelCall) -> Array:
    """Takes the output padding modulo the stride, though a larger dilation allows more."""
    case = call.case
    lost = case.output_padding[-2] // case.stride[-2] * case.stride[-2]
    return call.result()[..., :-lost, :]


@fault("output", "output_padding_h > 0 and padding_h > dilation_h * (kernel_h - 1)")
def negative_padding(call: KernelCall) -> Array:
    """Reads past its input where a transposed op's padding passes the kernel."""
    output = call.result()
    output[..., -1, :] = call.unwritten()[..., -1, :]
    return output


@fault("output", "op == conv3d and dilation_d > 1 and kernel_d > 1")
def depth_dilation(call: KernelCall) -> Array:
    """Ignores the dilation of the depth."""
    return call.result(dilation=(1, *call.case.dilation[1:]))


@fault("output", "op == conv_transpose1d and groups > 1 and kernel > 1")
def flipped_1d(call: KernelCall) -> Array:
    """Flips the kernel of a grouped transposed 1d op."""
    return call.result(weight=np.flip(call["weight"], 2))
