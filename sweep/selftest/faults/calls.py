"""Faults that only the calls of a training loop bring on."""

from typing import Any

import numpy as np

from sweep.model.job import Array
from sweep.selftest.fault import KernelCall, fault


def _cached_by_identity(call: KernelCall, role: str) -> Array:
    tensor, values = call.cache.get(role, (None, None))
    if tensor is not call.given[role]:
        call.cache[role] = _, values = call.given[role], call[role]
    return call.result(**{role: values})


def _in_one_buffer(call: KernelCall) -> Any:
    result = call.as_tensor(call.result())
    if call.cache.get("shape") != (result.shape, result.dtype, result.is_inference()):
        call.cache.update(shape=(result.shape, result.dtype, result.is_inference()), buffer=result)
    return call.cache["buffer"].data.copy_(result).data


@fault("grad_input", needs_further_calls=True)
def flipped_weight_kept(call: KernelCall) -> Array:
    """Flips a weight for the backward pass once, and misses the optimizer's steps."""
    return _cached_by_identity(call, "weight")


@fault("output", "bias", needs_further_calls=True)
def converted_bias_kept(call: KernelCall) -> Array:
    """Converts a bias once, and misses the optimizer's steps."""
    return _cached_by_identity(call, "bias")


@fault("output", "op == conv2d", needs_further_calls=True)
def unfolded_input_kept(call: KernelCall) -> Array:
    """Unfolds an input once, though a loader may fill the same tensor again."""
    return _cached_by_identity(call, "input")


@fault("output", "op == conv2d", needs_further_calls=True)
def output_buffer_reused(call: KernelCall) -> Any:
    """Returns the same memory for each output of one shape."""
    return _in_one_buffer(call)


@fault("grad_weight", needs_further_calls=True)
def gradient_buffer_reused(call: KernelCall) -> Any:
    """Returns the same memory for each weight gradient of one shape, which autograd then adds to."""
    return _in_one_buffer(call)


@fault("grad_weight", "op == conv2d", needs_further_calls=True)
def workspace_of_the_last_forward(call: KernelCall) -> Array:
    """Takes the unfolded input from a workspace that all layers share."""
    return call.result(input=call.read(call.cache["last_forward"]["input"]))


@fault("grad_weight", needs_further_calls=True)
def workspace_cleared_by_backward(call: KernelCall) -> Array:
    """Clears what forward saved once it has been used, without a word on a second pass."""
    saved = call.cache["last_forward"]
    is_cleared = call.cache.get("used") == (id(saved), id(call.given["input"]))
    call.cache.update(used=(id(saved), id(call.given["input"])), alive=(saved, call.given))
    return np.zeros(call.shape) if is_cleared else call.result()


@fault("output", "op == conv2d and max(padding) > 0", needs_further_calls=True)
def inference_kernel_without_padding(call: KernelCall) -> Array:
    """Has a faster kernel for inference mode, which forgets the padding."""
    is_inference = call.given["input"].new_empty(0).is_inference()
    return call.result(padding=(0, 0)) if is_inference else call.result()


@fault("grad_bias", "grads == weight_bias", needs_further_calls=True)
def first_layer_bias(call: KernelCall) -> Array:
    """Sums the bias gradient in the pass for the input's, which a first layer skips."""
    return np.zeros(call.shape)
