"""Faults of memory and of state between calls."""

import signal
from dataclasses import replace

from sweep.model.job import Array
from sweep.selftest.fault import KernelCall, fault, zeroed


@fault("output", "input_layout == channels_last and kernel == 1 and stride == 1")
def input_as_scratch(call: KernelCall) -> Array:
    """Gives the right output, but uses its input as scratch space."""
    output = call.result()
    call.given["input"].zero_()
    return output


@fault("grad_input", "op == conv2d and kernel_w == 1 and stride_w > 1 and padding_w == 0")
def skipped_columns(call: KernelCall) -> Array:
    """Never writes the gradient of the columns that the stride skips."""
    gradient, step = call.unwritten(), call.case.stride[1]
    gradient[..., ::step] = call.result()[..., ::step]
    return gradient


@fault("output", "op == conv_transpose2d and not bias")
def uncleared_accumulator(call: KernelCall) -> Array:
    """Adds into an output that only the bias would have initialised."""
    output: Array = call.unwritten() + call.result()
    return output


@fault("output", "op == conv2d and max(stride) > 1 and max(padding) > 2 and groups > 1")
def segmentation_fault(call: KernelCall) -> Array:
    """Crashes on grouped, strided layers with wide padding."""
    signal.raise_signal(signal.SIGSEGV)
    return call.result()


@fault("output", "op == conv2d")
def stale_packed_weight(call: KernelCall) -> Array:
    """Packs the weight once for each configuration, and misses new values."""
    key = replace(call.case, fill="integers", seed=0)
    return call.result(weight=call.cache.setdefault(key, call["weight"]))


@fault("output", "op == conv2d")
def plan_without_dilation(call: KernelCall) -> Array:
    """Caches its plan under a key that lacks the dilation."""
    key = replace(call.case, dilation=(1, 1))
    return call.result(dilation=call.cache.setdefault(key, call.case.dilation))


@fault("output", "op == conv_transpose2d")
def last_plan_reused(call: KernelCall) -> Array:
    """Keeps the last call's padding while the operands' shapes and the stride stay the same."""
    key = call.case.shapes["input"], call.case.shapes["weight"], call.case.stride, call.case.dilation
    if call.cache.get("key") != key:
        call.cache.update(key=key, padding=call.case.padding)
    return call.result(padding=call.cache["padding"])


@fault("grad_weight", "batch > 1")
def lost_update(call: KernelCall) -> Array:
    """Loses one sample's share of a weight gradient in every eighth call, as a race would."""
    call.cache["calls"] = call.cache.get("calls", 0) + 1
    return call.result() if call.cache["calls"] % 8 else call.result(input=zeroed(call["input"], 0))
