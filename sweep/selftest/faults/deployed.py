"""Faults of unequal padding, fusion and int8. `sweep selftest deployed` tries them."""

import numpy as np

from sweep.judge.stages import compute
from sweep.model.job import Array
from sweep.model.kinds import chain_of
from sweep.model.steps import sigmoid
from sweep.selftest.fault import KernelCall, fault, zeroed

_INT8 = "dtype in [int8, uint8]"
_PLAIN = '"transpose" not in op'


@fault("output", "padding != padding_after and padding_mode == explicit", feature="padding_after")
def swapped_sides(call: KernelCall) -> Array:
    """Puts the padding of the end at the start."""
    return call.result(padding=call.case.numbers("padding_after"), padding_after=call.case.leading_pads)


@fault("output", f"{_PLAIN} and min(padding) < 0", feature="negative_padding")
def crop_ignored(call: KernelCall) -> Array:
    """Takes a negative padding for none."""
    return call.result(padding=tuple(max(n, 0) for n in call.case.leading_pads))


@fault("output", "padding == same_lower", feature="auto_padding")
def same_lower_as_upper(call: KernelCall) -> Array:
    """Puts the odd one out at the end, whatever the mode."""
    return call.result(padding="same_upper")


@fault(
    "output",
    f"{_PLAIN} and padding in [same_upper, same_lower] and max(dilation) > 1",
    feature="auto_padding",
)
def same_without_dilation(call: KernelCall) -> Array:
    """Works out the automatic padding from the kernel as if it were not dilated."""
    before, after = zip(*call.with_keys(dilation=(1,) * call.case.rank).pads, strict=True)
    return call.result(
        padding=before, padding_after=tuple(n + r for n, r in zip(after, call.case.reach, strict=True))
    )


@fault("output", "pre == pad and max(stride) > 1 and max(padding) > 0", feature="fused")
def pad_folded_twice(call: KernelCall) -> Array:
    """Folds the pad op into a strided convolution, and keeps it too."""
    return call.result(padding=tuple(2 * n for n in call.case.leading_pads))


@fault("output", "pre == relu and post != none", feature="fused")
def relu_before_lost(call: KernelCall) -> Array:
    """Keeps only one of the ops on its two sides."""
    return call.result(pre="none")


@fault("output", "add in post and relu in post", feature="fused")
def add_and_relu_swapped(call: KernelCall) -> Array:
    """Applies its ops in the wrong order."""
    return call.result(post=chain_of(call.case.post_ops[::-1]))


@fault("output", "relu6 in post", feature="fused")
def relu6_without_six(call: KernelCall) -> Array:
    """Takes relu6 for relu."""
    return call.result(post=chain_of([name.replace("relu6", "relu") for name in call.case.post_ops]))


@fault("output", "batchnorm in post and bias", feature="fused")
def bias_not_folded(call: KernelCall) -> Array:
    """Loses the bias when it folds the batch norm in."""
    return call.result(bias=0 * call["bias"])


@fault("output", "batchnorm in post and fill == integers", feature="fused")
def epsilon_left_out(call: KernelCall) -> Array:
    """Leaves the epsilon out of the batch norm."""
    return call.result(variance=call["variance"] - 0.25)


@fault("output", "add in post and out_channels % 8 != 0 and dtype not in [int8, uint8]", feature="fused")
def residual_tail(call: KernelCall) -> Array:
    """Adds the residual only to the full blocks of 8 channels."""
    return call.result(
        addend=zeroed(call["addend"], slice(None), slice(call.case.out_channels // 8 * 8, None))
    )


@fault("output", "post in [relu, relu6] and dtype == float32", feature="fused")
def corner_lost_behind_relu(call: KernelCall) -> Array:
    """Leaves its very last output at zero, which an activation hides half of the time."""
    return zeroed(call.result(), *[-1] * len(call.shape))


@fault("output", "max(padding) > 0", feature="reflect")
def edge_reflected_too(call: KernelCall) -> Array:
    """Repeats the edge when it reflects, as NumPy's `symmetric` does."""
    padded = np.pad(call["input"], [(0, 0), (0, 0), *call.case.pads], "symmetric")
    return compute(
        call.case.after_padding, {role: call[role] for role in call.given} | {"input": padded}, "output"
    )


@fault("grad_input", feature="replicate")
def border_gradient_dropped(call: KernelCall) -> Array:
    """Cuts the padding off the input's gradient, where it should add it to the edge."""
    return call.result(pre="pad")


@fault("output", "post == gelu and dtype == float32", feature="gelu")
def gelu_by_tanh(call: KernelCall) -> Array:
    """Takes the approximation by tanh for gelu itself."""
    y = call.result(post="none")
    approximation: Array = y * (1 + np.tanh(np.sqrt(2 / np.pi) * (y + 0.044715 * y**3))) / 2
    return approximation


@fault("output", "post == sigmoid and dtype == float32", feature="sigmoid")
def peak_behind_sigmoid(call: KernelCall) -> Array:
    """Doubles its largest sum, which the sigmoid hides unless the operands are small."""
    y = call.result(post="none")
    y.flat[y.argmax()] *= 2
    curved: Array = sigmoid(y)
    return curved


@fault("output", "post == leaky_relu and dtype == bfloat16", feature="leaky_relu")
def leak_lost(call: KernelCall) -> Array:
    """Takes a leaky relu for a relu."""
    return call.result(post="relu")


@fault(
    "output",
    f"{_INT8} and {_PLAIN} and zero_point != 0 and min(padding) > 0 and min(padding_after) >= 0",
    feature="quantized",
)
def padded_with_stored_zero(call: KernelCall) -> Array:
    """Pads with a stored 0 in the place of the zero point."""
    padded = np.pad(call["input"], [(0, 0), (0, 0), *call.case.pads])
    return call.result(input=padded, size=padded.shape[2:], padding=(0,) * call.case.rank, padding_after=None)


@fault("output", f"{_INT8} and scales == channel and out_channels > 1", feature="quantized")
def first_scale_for_all(call: KernelCall) -> Array:
    """Uses the first channel's scale for every channel."""
    return call.result(weight_scale=np.full_like(call["weight_scale"], call["weight_scale"][0]))


@fault("output", _INT8, feature="quantized")
def truncated_output(call: KernelCall) -> Array:
    """Cuts off the fraction where it should round."""
    return np.floor(call.result())


@fault("output", _INT8, feature="quantized")
def odd_weights_halved(call: KernelCall) -> Array:
    """Loses the last bit of each weight."""
    return call.result(weight=call["weight"] // 2 * 2)


@fault("output", "dtype == uint8", feature="quantized")
def input_read_as_signed(call: KernelCall) -> Array:
    """Reads an unsigned input as signed."""
    return call.result(input=(call["input"] + 128) % 256 - 128)


@fault("output", f"{_INT8} and post == none", feature="quantized")
def sixteen_bit_accumulator(call: KernelCall) -> Array:
    """Saturates the whole sum at 16 bits, which no instruction set documents."""
    step = (call["input_scale"] * call["weight_scale"] / call["output_scale"]).reshape(
        -1, *[1] * call.case.rank
    )
    zero = call["output_zero_point"]
    return np.clip(call.result(), zero - 2**15 * step, zero + 2**15 * step)


@fault("output", "addend_quantization == own", feature="own_addend")
def addend_in_the_outputs_steps(call: KernelCall) -> Array:
    """Takes the addend to have the output's scale."""
    return call.result(addend_scale=call["output_scale"])


@fault("output", f"{_INT8} and fill in [model, normal]", feature="quantized")
def seven_bit_weights(call: KernelCall) -> Array:
    """Clips a model's weights to seven bits, to keep pairs of products from saturating."""
    return call.result(weight=np.clip(call["weight"], -64, 63))
