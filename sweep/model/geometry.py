"""The sizes that follow from a case's keys."""

from functools import lru_cache

from sweep.model.caching import once
from sweep.model.dtypes import QUANTIZED_DTYPES
from sweep.model.keys import AUTO_PADDINGS, RANKS, KeyValues
from sweep.model.kinds import Shape


class Geometry(KeyValues):
    """As much of a case as its operands' shapes and dtypes depend on."""

    @property
    def is_quantized(self) -> bool:
        return self.dtype in QUANTIZED_DTYPES

    @once
    def rank(self) -> int:
        return RANKS[self.op]

    @once
    def transposed(self) -> bool:
        return self.op.startswith("conv_transpose")

    @property
    def padding_mode(self) -> str:
        return self.padding if isinstance(self.padding, str) else "explicit"

    @property
    def reach(self) -> Shape:
        """The length that the dilated kernel spans."""
        return _reach(self.kernel, self.dilation)

    @once
    def pads(self) -> tuple[tuple[int, int], ...]:
        """The padding before and after, for each axis. `same` puts an odd one out at the end."""
        if self.padding == "same":
            return tuple(((reach - 1) // 2, reach // 2) for reach in self.reach)
        if self.padding in AUTO_PADDINGS:
            # As in ONNX: the output is the input's size over the stride, or times it for a transposed op.
            axes = zip(self.size, self.reach, self.stride, strict=True)
            totals = [reach - s if self.transposed else max(reach - (n % s or s), 0) for n, reach, s in axes]
            is_lower = self.padding == "same_lower"
            return tuple(((total + is_lower) // 2, (total + 1 - is_lower) // 2) for total in totals)
        if isinstance(self.padding, str):
            return ((0, 0),) * self.rank
        return tuple(zip(self.padding, self.padding_after or self.padding, strict=True))

    @property
    def sides(self) -> tuple[Shape, Shape]:
        """The size of the tensor that windows slide over, and of the one with an element for each window."""
        return (self.output_size, self.size) if self.transposed else (self.size, self.output_size)

    @property
    def leading_pads(self) -> Shape:
        return next(zip(*self.pads, strict=True))

    @once
    def output_size(self) -> Shape:
        length = _transposed_length if self.transposed else _output_length
        return tuple(map(length, self.size, self.reach, self.stride, self.pads, self.output_padding))


@lru_cache(maxsize=1024)
def _reach(kernel: Shape, dilation: Shape) -> Shape:
    return tuple(d * (k - 1) + 1 for k, d in zip(kernel, dilation, strict=True))


def _output_length(length: int, reach: int, stride: int, pads: tuple[int, int], _: int) -> int:
    return (length + pads[0] + pads[1] - reach) // stride + 1


def _transposed_length(length: int, reach: int, stride: int, pads: tuple[int, int], extra: int) -> int:
    return (length - 1) * stride + reach - pads[0] - pads[1] + extra
