"""One tensor of one convolution, in plain NumPy. Repro scripts hold copies of this code."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass
class Call:
    """The arrays have PyTorch's axes, in C order. NumPy has no bfloat16, so uint16 holds its bits."""

    tensor: str  # output, grad_input, grad_weight or grad_bias
    transposed: bool
    stride: tuple[int, ...]
    before: tuple[int, ...]  # the padding on the two sides of each axis
    after: tuple[int, ...]
    output_padding: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int
    output_shape: tuple[int, ...]
    operands: dict[str, Array]  # x and w; b with a bias; gy for a gradient; and those of the features
    # Only a device that declares the feature gets a call that sets these.
    auto_pad: str = ""  # same_upper or same_lower, for which `before` and `after` are the numbers
    pre: str = "none"
    post: tuple[str, ...] = ()
    zero_point: int = 0  # of x
    # The device may set these: the kernel that it ran, and why that was no integer kernel.
    kernel: str | None = None
    not_in_int8: str = ""

    @property
    def dtype(self) -> str:
        return dtype_of(self.operands["x"])

    @property
    def is_quantized(self) -> bool:
        return "sx" in self.operands

    @property
    def is_a_graph(self) -> bool:
        """Whether it has more than a convolution with its padding as numbers."""
        return bool(self.auto_pad or self.pre != "none" or self.post or self.is_quantized)


def middle_of(dtype: str) -> int:
    """The zero point of a sum that is stored before further steps, with which neither sign saturates."""
    return 128 if dtype.endswith("uint8") else 0


def op_of(call: Call) -> str:
    return f"conv{'_transpose' if call.transposed else ''}{len(call.stride)}d"


def dtype_of(array: Array) -> str:
    return "bfloat16" if array.dtype == np.uint16 else str(array.dtype.name)


def narrow(values: Array, dtype: str) -> Array:
    """A copy, rounded to the dtype."""
    if dtype != "bfloat16":
        return np.array(values, dtype, order="C")
    bits = np.array(values, np.float32, order="C").view(np.uint32)
    rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    # Rounding a NaN's bits could carry into its sign, and cutting them could leave an infinity.
    return np.where(np.isnan(values), bits >> 16 | 0x40, rounded).astype(np.uint16)


def widen(array: Array) -> Array:
    if array.dtype == np.uint16:
        array = (array.astype(np.uint32) << 16).view(np.float32)
    return np.array(array, np.float64 if array.dtype in (np.float64, np.int32) else np.float32, order="C")


def other_feeds(calls: list[Call], names: list[str], feed: dict[str, Array]) -> list[dict[str, Array]]:
    """What a server has run before: a smaller batch and size, as far as they are valid, and a larger one.

    `names` has the name in the feed of each call's input, or of its upstream gradient.
    """
    smaller, larger = dict(feed), dict(feed)
    for call, name in zip(calls, names, strict=True):
        batch, channels, *size = feed[name].shape
        spreads = call.transposed != (call.tensor != "output")
        results = (call.output_shape if call.tensor == "output" else call.operands["x"].shape)[2:]
        # An axis of one element is a case of its own, with bugs that this one is not to answer for.
        cuts = [
            (n > 2 and result > step + 1) if spreads else step * (result > 2 and n > step + 1)
            for n, result, step in zip(size, results, call.stride, strict=True)
        ]
        is_plain = call.pre in ("none", "relu") and min(call.before + call.after) >= 0
        smaller[name] = np.resize(
            feed[name], (min(batch, 1), channels, *np.subtract(size, np.multiply(cuts, is_plain)))
        )
        larger[name] = np.resize(feed[name], (batch + 1, channels, *np.add(size, np.add(call.stride, 2))))
    return [smaller, larger]


def remainders(call: Call) -> list[int]:
    """How much of each padded axis lies past the last window of a plain convolution."""
    sizes = call.operands["x"].shape[2:], call.operands["w"].shape[2:]
    axes = zip(*sizes, call.before, call.after, call.stride, call.dilation, strict=True)
    return [(n + before + after - d * (k - 1) - 1) % s for n, k, before, after, s, d in axes]
