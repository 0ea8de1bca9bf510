"""Faults in the order of groups and channels."""

import numpy as np

from sweep.model.job import Array
from sweep.selftest.fault import KernelCall, fault


def _interleaved(values: Array, axis: int, groups: int) -> Array:
    order = np.arange(values.shape[axis]).reshape(groups, -1).T.reshape(-1)
    return np.take(values, order, axis)


@fault("output", "groups > 1 and in_channels > groups")
def interleaved_groups(call: KernelCall) -> Array:
    """Deals the input channels out to the groups in turn."""
    return call.result(input=_interleaved(call["input"], 1, call.case.in_channels // call.case.groups))


@fault("output", "op == conv2d and groups > 1 and in_channels == groups and out_channels > groups")
def multiplier_order(call: KernelCall) -> Array:
    """Orders a depthwise output by multiplier first."""
    return _interleaved(call.result(), 1, call.case.groups)


@fault("output", "groups > 2 and in_channels > groups and max(stride) > 1")
def last_group_offset(call: KernelCall) -> Array:
    """Gives the last group the input of the one before it."""
    source, width = call["input"], call.case.in_channels // call.case.groups
    source[:, -width:] = source[:, -2 * width : -width]
    return call.result(input=source)


@fault("output", "groups > 1 and bias")
def first_groups_bias(call: KernelCall) -> Array:
    """Adds the first group's bias in every group."""
    bias = call["bias"]
    return call.result(bias=np.tile(bias[: len(bias) // call.case.groups], call.case.groups))


@fault("output", "op == conv_transpose2d and groups == 1 and in_channels == out_channels and in_channels > 1")
def transposed_weight_axes(call: KernelCall) -> Array:
    """Reads a transposed op's weight as (out, in)."""
    return call.result(weight=call["weight"].swapaxes(0, 1))


@fault("output", "op == conv_transpose2d and kernel == 1 and groups > 1 and max(dilation) > 1")
def dilated_pointwise_raises(call: KernelCall) -> Array:
    """Raises for a grouped, dilated, transposed 1x1 op."""
    raise RuntimeError("could not create a primitive")
