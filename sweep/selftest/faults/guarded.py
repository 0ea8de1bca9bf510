"""Stray accesses that leave the values right, which only a call under guard shows."""

import ctypes
from typing import Any

from sweep.model.job import Array
from sweep.selftest.fault import KernelCall, fault


def _after_reading(call: KernelCall, role: str, past_the_end: bool) -> Array:
    memory = call.given[role].untyped_storage()
    if memory.nbytes():
        ctypes.string_at(memory.data_ptr() + (memory.nbytes() if past_the_end else -1), 1)
    return call.result()


@fault("output", "op == conv2d and size_w % 8 != 0 and input_layout == contiguous", needs_further_calls=True)
def whole_vector_of_input(call: KernelCall) -> Array:
    """Loads a whole vector for the tail of the last row, and masks it only afterwards."""
    return _after_reading(call, "input", past_the_end=True)


@fault("output", "op == conv2d and padding_w > 0", needs_further_calls=True)
def padding_read_from_memory(call: KernelCall) -> Array:
    """Reads the padding of the first row from memory, and then selects a zero."""
    return _after_reading(call, "input", past_the_end=False)


@fault("output", "bias and out_channels % 16 != 0", needs_further_calls=True)
def whole_block_of_bias(call: KernelCall) -> Array:
    """Loads the bias for a whole block of channels."""
    return _after_reading(call, "bias", past_the_end=True)


@fault("grad_weight", "op == conv2d and batch > 1", needs_further_calls=True)
def next_sample_fetched(call: KernelCall) -> Array:
    """Fetches the next sample's upstream gradient ahead, after the last sample too."""
    return _after_reading(call, "grad_output", past_the_end=True)


@fault("output", "op == conv2d and dtype == float32", needs_further_calls=True)
def output_stored_in_pairs(call: KernelCall) -> Any:
    """Stores two values at a time, so an odd last one writes past the output."""
    output = call.as_tensor(call.result()).clone()
    if output.numel() % 2:
        ctypes.memset(output.data_ptr() + 4 * output.numel(), 0, 4)
    return output
