"""Correct algorithms that round as accelerators do. They are models: none has been compared with hardware."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

from sweep.model.case import Case
from sweep.model.errors import BadInput, quote, suggest
from sweep.model.job import Array
from sweep.model.notes import NAN_ACROSS_GROUPS
from sweep.selftest.habits import HABITS

# Rounds a torch tensor, and keeps its dtype.
Rounding = Callable[[Any], Any]
# A plain op at stride 1 without padding, on (sample, group, channel, h, w) and (group, out, in, h, w).
Algorithm = Callable[[Any, Any], Any]


@dataclass(frozen=True)
class Control:
    description: str
    algorithm: Algorithm
    kernels: tuple[int, ...]
    dtype: str = "float32"
    # Whether it stands for a device whose options ask for narrow arithmetic in float32.
    narrow: bool = False
    # The named cause with which it is rightly called wrong.
    finding: str = ""
    # What it does with memory and between calls: it gets the convolution and its three operands.
    habit: Callable[..., Any] | None = None

    def limit(self, case: Case) -> str | None:
        is_square = case.kernel in [(side, side) for side in self.kernels]
        if is_square and case.stride == case.dilation == (1, 1) and case.dtype == self.dtype and case.batch:
            return None
        sizes = " or ".join(f"{side}x{side}" for side in self.kernels)
        return f"it takes only undilated {sizes} kernels at stride 1, in {self.dtype}, and no empty batch"

    def forward(self, case: Case, tensors: Any) -> Any:
        operands = tensors["input"], tensors["weight"], tensors.get("bias")
        convolve = partial(self._convolve, case)
        return self.habit(convolve, *operands) if self.habit else convolve(*operands)

    def _convolve(self, case: Case, given: Any, weight: Any, bias: Any) -> Any:
        """All that the algorithm does not round is float32. Autograd then runs the transposed algorithm."""
        from torch.nn.functional import pad

        x, w = given.float(), weight.float().unflatten(0, (case.groups, -1))
        sides = [side for both in reversed(case.pads) for side in both]
        if case.transposed:
            w, sides = w.transpose(1, 2).flip(3, 4), [case.kernel[0] - 1 - side for side in sides]
        y = self.algorithm(pad(x, sides).unflatten(1, (case.groups, -1)), w).flatten(1, 2)
        return (y + bias.float()[:, None, None] if case.bias else y).to(given.dtype)


def _to(dtype: str, tensor: Any) -> Any:
    import torch

    return tensor.to(getattr(torch, dtype)).float()


def _to_tf32(tensor: Any) -> Any:
    import torch

    fraction, exponent = torch.frexp(tensor)
    return torch.ldexp(torch.round(fraction * 2**11), exponent - 11)


@cache
def _product_in(factors: Rounding, sums: Rounding) -> Callable[[Any, Any], Any]:
    """A matrix product that rounds its factors and its result, as do the two of its backward pass."""
    import torch

    def multiply(left: Any, right: Any) -> Any:
        return sums(factors(left) @ factors(right))

    class Product(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, left: Any, right: Any) -> Any:
            context.save_for_backward(left, right)
            return multiply(left, right)

        @staticmethod
        def backward(context: Any, upstream: Any) -> Any:
            left, right = context.saved_tensors
            return multiply(upstream, right.mT), multiply(left.mT, upstream)

    return Product.apply


def _unrounded(tensor: Any) -> Any:
    return tensor


def _transforms(points: Sequence[float], taps: int) -> tuple[Array, Array, Array]:
    """The matrices for data, filter and result: evaluation at the points and infinity, and its inverse."""
    length = len(points) + 1

    def evaluation(degrees: int) -> Array:
        return np.array([*([point**n for n in range(degrees)] for point in points), np.eye(degrees)[-1]])

    interpolation = np.linalg.inv(evaluation(length)).T
    # Libraries keep the data's transform free of fractions, and leave those to the filter's.
    leading = np.array([*interpolation[:-1, -2], 1])[:, None]
    return (interpolation / leading).round(12), evaluation(taps) * leading, evaluation(length - taps + 1).T


def winograd(
    points: Sequence[float], x: Any, w: Any, factors: Rounding = _unrounded, sums: Rounding = _unrounded
) -> Any:
    import torch

    taps, length = w.shape[-1], len(points) + 1
    of_data, of_filter, of_result = map(x.new_tensor, _transforms(points, taps))
    step, (height, width) = length - taps + 1, (n - taps + 1 for n in x.shape[3:])
    x = torch.nn.functional.pad(x, [0, -width % step, 0, -height % step])
    tiles = of_data @ x.unfold(3, length, step).unfold(4, length, step) @ of_data.T
    filters = (of_filter @ w @ of_filter.T).permute(0, 3, 4, 1, 2)
    # One matrix product for each group and place in the tile, over the channels.
    columns = tiles.permute(1, 5, 6, 2, 0, 3, 4)
    products = _product_in(factors, sums)(filters, columns.flatten(4)).unflatten(4, columns.shape[4:])
    outputs = of_result @ products.permute(4, 0, 3, 5, 6, 1, 2) @ of_result.T
    return outputs.transpose(4, 5).flatten(5).flatten(3, 4)[..., :height, :width]


def _in_any_order(algorithm: Algorithm, x: Any, w: Any) -> Any:
    """Each call sums the samples and the channels in another order, as atomic additions do."""
    import torch

    samples, channels = torch.randperm(len(x)), torch.randperm(x.shape[2])
    return algorithm(x[samples][:, :, channels], w[:, :, channels])[samples.argsort()]


def _fft(x: Any, w: Any) -> Any:
    from torch import einsum, fft

    size = x.shape[3:]
    spectrum = einsum("ngchw,gkchw->ngkhw", fft.fft2(x), fft.fft2(w, size).conj())
    return fft.ifft2(spectrum).real[..., : size[0] - w.shape[3] + 1, : size[1] - w.shape[4] + 1]


def direct(x: Any, w: Any, factors: Rounding = _unrounded) -> Any:
    windows = x.unfold(3, w.shape[3], 1).unfold(4, w.shape[4], 1).permute(1, 2, 5, 6, 0, 3, 4)
    sums = _product_in(factors, _unrounded)(w.flatten(2), windows.flatten(4).flatten(1, 3))
    return sums.unflatten(2, windows.shape[4:]).permute(2, 0, 1, 3, 4)


def _block_diagonal(x: Any, w: Any) -> Any:
    import torch

    groups, filters, channels = w.shape[:3]
    dense = w.new_zeros(groups, groups, *w.shape[1:])
    dense[torch.arange(groups), torch.arange(groups)] = w
    dense = dense.transpose(1, 2).reshape(1, groups * filters, groups * channels, *w.shape[3:])
    return direct(x.flatten(1, 2)[:, None], dense)[:, 0].unflatten(1, (groups, filters))


_FLOAT16, _BFLOAT16 = partial(_to, "float16"), partial(_to, "bfloat16")
_TILE_4, _TILE_6, _TILE_8 = (0, 1, -1), (0, 1, -1, 2, -2), (0, 1, -1, 2, -2, 1 / 2, -1 / 2)
_TILE_13 = (*_TILE_8, 3 / 2, -3 / 2, 2 / 3, -2 / 3, 3)

CONTROLS = {
    "winograd_2_bfloat16": Control(
        "F(2x2, 3x3) with its tiles in bfloat16",
        partial(winograd, _TILE_4, factors=_BFLOAT16, sums=_BFLOAT16),
        (3,),
        "bfloat16",
    ),
    "winograd_4_float16": Control(
        "F(4x4, 3x3) with its tiles in float16",
        partial(winograd, _TILE_6, factors=_FLOAT16, sums=_FLOAT16),
        (3,),
        "float16",
    ),
    "winograd_4_tf32": Control(
        "F(4x4, 3x3) in TF32, on the points 0, 1, -1, 1/2 and -2",
        partial(winograd, (0, 1, -1, 1 / 2, -2), factors=_to_tf32),
        (3,),
        narrow=True,
    ),
    "winograd_6_tf32": Control(
        "F(6x6, 3x3) and F(4x4, 5x5) in TF32",
        partial(winograd, _TILE_8, factors=_to_tf32),
        (3, 5),
        narrow=True,
    ),
    "winograd_9": Control("F(9x9, 5x5) in float32", partial(winograd, _TILE_13), (5,)),
    "winograd_9_any_order": Control(
        "the same, with its sums in another order at each call",
        partial(_in_any_order, partial(winograd, _TILE_13)),
        (5,),
    ),
    "fft": Control("one FFT of the whole image", _fft, (3, 5)),
    "bfloat16_pass": Control(
        "factors cut to bfloat16, as on a TPU", partial(direct, factors=_BFLOAT16), (3, 5), narrow=True
    ),
    "block_diagonal": Control(
        "all groups as one dense op", _block_diagonal, (3, 5), finding=NAN_ACROSS_GROUPS
    ),
    **{habit.__name__: Control(habit.__doc__ or "", direct, (3,), habit=habit) for habit in HABITS},
}


def _without(index: tuple[Any, ...], tensor: Any) -> Any:
    kept = tensor.new_ones(tensor.shape)
    kept[index] = 0
    return tensor * kept


def _dropped_term(algorithm: Algorithm, x: Any, w: Any) -> Any:
    y, tap = algorithm(x, w).clone(), w.shape[-1] // 2
    row, column = (n // 2 for n in y.shape[3:])
    y[-1, 0, 0, row, column] -= x[-1, 0, 0, row + tap, column + tap] * w[0, 0, 0, tap, tap]
    return y


# Each spoils the output and both gradients of any control, and must not pass for its rounding.
SLIPS: dict[str, Callable[[Algorithm, Any, Any], Any]] = {
    "dropped_tap": lambda algorithm, x, w: algorithm(x, _without((..., 1, 1), w)),
    "dropped_channel": lambda algorithm, x, w: algorithm(_without((slice(None), 0, -1), x), w),
    "dropped_term": _dropped_term,
    "flipped_kernel": lambda algorithm, x, w: algorithm(x, w.flip(-1)),
}


def control_named(name: str) -> Control:
    """`NAME`, or `NAME+SLIP` for the same with a bug."""
    own, plus, slip = name.partition("+")
    if own not in CONTROLS:
        raise BadInput(f"{quote(own)} is no control; {suggest(own, CONTROLS)}")
    if plus and slip not in SLIPS:
        raise BadInput(f"{quote(slip)} is no bug that a control can have; {suggest(slip, SLIPS)}")
    control = CONTROLS[own]
    return replace(control, algorithm=partial(SLIPS[slip], control.algorithm)) if slip else control
