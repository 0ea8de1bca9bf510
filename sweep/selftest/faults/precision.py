"""Faults of precision, and of one dtype."""

import numpy as np

from sweep.model.dtypes import BFLOAT16, FLOAT16, FLOAT32
from sweep.model.job import Array
from sweep.selftest.fault import KernelCall, fault, zeroed


@fault("output", "dtype == float32 and in_channels >= 16")
def tf32_products(call: KernelCall) -> Array:
    """Multiplies in TF32, which has float16's digits, once there are enough channels."""
    return call.result(input=FLOAT16.round(call["input"]), weight=FLOAT16.round(call["weight"]))


@fault("grad_weight", "dtype == float32")
def bfloat16_gradient(call: KernelCall) -> Array:
    """Keeps the input in bfloat16 for the weight gradient."""
    return call.result(input=BFLOAT16.round(call["input"]))


@fault("grad_input", "dtype == float64")
def demoted_float64(call: KernelCall) -> Array:
    """Computes a float64 input gradient in float32."""
    return FLOAT32.round(call.result()).astype(np.float64)


@fault("output", "dtype == float32 and bias")
def float16_bias(call: KernelCall) -> Array:
    """Keeps the bias in float16."""
    return call.result(bias=FLOAT16.round(call["bias"]))


@fault("output", "dtype == bfloat16 and groups == 1 and in_channels > 1 and in_channels % 2 == 1")
def unpaired_channel(call: KernelCall) -> Array:
    """Drops the channel that is left over when bfloat16 values are packed in pairs."""
    return call.result(input=zeroed(call["input"], slice(None), -1))


@fault(
    "grad_weight",
    "op == conv2d and dtype == float16 and groups > 1 and in_channels == groups and kernel_h > 1",
)
def float16_depthwise(call: KernelCall) -> Array:
    """Turns a float16 depthwise weight gradient upside down."""
    return np.flip(call.result(), 2)


@fault("grad_bias", "dtype == bfloat16")
def bfloat16_accumulator(call: KernelCall) -> Array:
    """Sums the bias gradient in bfloat16, which sticks at 256 for ones."""
    total = np.zeros(call.shape)
    for terms in np.moveaxis(call["grad_output"], 1, -1).reshape(-1, len(total)):
        total = BFLOAT16.round(total + terms)
    return total


@fault("output", "dtype == float16")
def float16_as_bfloat16(call: KernelCall) -> Array:
    """Passes a float16 output through bfloat16."""
    return BFLOAT16.round(call.result()).astype(np.float64)
