"""Each gradient as one plain forward convolution.

The input gradient convolves `gy`, with stride - 1 zeros between its neighbours, with the flipped weight.
The weight gradient convolves `x` with `gy`, where the samples take the place of the channels. For a
transposed op, `x` and `gy` are exchanged. Rewrites usually go wrong in these places:

- Padding beyond the kernel's reach makes that of the input gradient negative, and it must then crop.
- The input gradient needs other padding at the end than at the start, for what the stride left over.
- In the weight gradient, stride and dilation swap roles, and what the stride left over must be cropped.
- An empty batch would make a convolution with no channels, so one sample of zeros stands in.
"""

from collections.abc import Callable, Sequence

import numpy as np

from sweep.devices.call import Array, Call, narrow

# The convolution, and what turns its result into the gradient.
Recipe = tuple[Call, Callable[[Array], Array]]


def as_convolution(call: Call) -> Recipe:
    x, w, gy = (call.operands[name] for name in ("x", "w", "gy"))
    ones, pads = (1,) * len(call.stride), list(zip(call.before, call.after, strict=True))
    if call.tensor == "grad_input" and call.transposed:
        return plain(gy, w, call.stride, pads, call.dilation, call.groups), lambda y: crop(y, x.shape)
    if call.tensor == "grad_input":
        spread = np.zeros((*gy.shape[:2], *(np.subtract(gy.shape[2:], 1) * call.stride + 1)), gy.dtype)
        spread[tuple(slice(None, None, step) for step in (1, 1, *call.stride))] = gy
        flipped = np.flip(swap_in_groups(w, call.groups), tuple(range(2, w.ndim)))
        before = np.subtract(w.shape[2:], 1) * call.dilation - call.before
        after = np.add(x.shape[2:], call.before) - spread.shape[2:]
        pads = list(zip(before.tolist(), after.tolist(), strict=True))
        return plain(spread, flipped, ones, pads, call.dilation, call.groups), lambda y: y

    if not len(x):  # the samples become channels, of which there must be one
        x, gy = (np.zeros((1, *one.shape[1:]), one.dtype) for one in (x, gy))
    if call.tensor == "grad_bias":
        box = narrow(np.ones((1, len(gy), *gy.shape[2:])), call.dtype)
        return plain(gy.swapaxes(0, 1), box, ones, [(0, 0)] * len(ones), ones, 1), lambda y: y.reshape(-1)
    wide, windows = (gy, x) if call.transposed else (x, gy)
    # From (samples, groups * channels, ...) to (channels, groups * samples, ...).
    image = np.moveaxis(wide.reshape(len(wide), call.groups, -1, *wide.shape[2:]), (0, 2), (2, 0))
    image = image.reshape(len(image), -1, *wide.shape[2:])
    convolution = plain(image, windows.swapaxes(0, 1), call.dilation, pads, call.stride, call.groups)
    return convolution, lambda y: crop(y.swapaxes(0, 1), w.shape)


def swap_in_groups(w: Array, groups: int) -> Array:
    swapped = w.reshape(groups, -1, *w.shape[1:]).swapaxes(1, 2)
    return swapped.reshape(-1, *swapped.shape[2:])


def crop(y: Array, shape: Sequence[int]) -> Array:
    return y[tuple(map(slice, shape))]


def plain(
    x: Array,
    w: Array,
    stride: tuple[int, ...],
    pads: list[tuple[int, int]],
    dilation: tuple[int, ...],
    groups: int,
) -> Call:
    """The convolution pads both sides alike. What is uneven or negative is done to `x` first."""
    even = tuple(max(min(sides), 0) for sides in pads)
    rest = [(0, 0), (0, 0), *((before - n, after - n) for (before, after), n in zip(pads, even, strict=True))]
    x = np.pad(x, np.maximum(rest, 0))
    x = x[
        tuple(
            slice(max(-before, 0), n + min(after, 0))
            for n, (before, after) in zip(x.shape, rest, strict=True)
        )
    ]
    axes = zip(x.shape[2:], w.shape[2:], stride, even, dilation, strict=True)
    shape = (len(x), len(w), *((n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in axes))
    operands = {"x": x.copy(), "w": w.copy()}
    return Call("output", False, stride, even, even, (0,) * len(even), dilation, groups, shape, operands)


def decomposed(call: Call, run: Callable[[Call], Array]) -> Array:
    convolution, finish = as_convolution(call)
    y = run(convolution)
    if y.shape != convolution.output_shape:
        raise SystemExit(f"BUG: a convolution gave shape {y.shape}, not {convolution.output_shape}")
    return finish(y)
