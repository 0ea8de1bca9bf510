"""Faults on non-finite values and on empty batches."""

import numpy as np

from sweep.model.job import Array
from sweep.selftest.fault import KernelCall, fault, zeroed


@fault("output", "fill == nonfinite")
def swallowed_nan(call: KernelCall) -> Array:
    """Turns NaN into 0, as a fused maximum does."""
    output = call.result()
    return zeroed(output, np.isnan(output))


@fault("output", "fill == nonfinite and dtype == float16")
def saturated_infinity(call: KernelCall) -> Array:
    """Clamps infinities to the largest float16."""
    return np.clip(call.result(), -65504, 65504)


@fault("output", "fill == nonfinite and groups > 1")
def block_diagonal_groups(call: KernelCall) -> Array:
    """Runs groups as one dense op with zeros between them, through which NaN crosses."""
    output: Array = call.result() + 0 * call["input"].sum(
        axis=tuple(range(1, len(call.shape))), keepdims=True
    )
    return output


@fault("grad_input", "fill == nonfinite and batch > 1")
def masked_by_zero(call: KernelCall) -> Array:
    """Reads on into the next sample and multiplies that by zero."""
    gradient = call.result()
    gradient.reshape(len(gradient), -1)[:-1, -1] += 0 * call["grad_output"].reshape(len(gradient), -1)[1:, 0]
    return gradient


@fault("grad_weight", "batch == 0")
def empty_batch_gradient(call: KernelCall) -> Array:
    """Returns early on an empty batch, without zeroing the weight gradient."""
    return call.unwritten()


@fault("output", "batch == 0 and groups > 1")
def empty_batch_raises(call: KernelCall) -> Array:
    """Divides by the batch in its grouped kernel."""
    raise ZeroDivisionError("integer division by zero")
