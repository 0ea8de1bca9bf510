"""How an operand lies in memory."""

from dataclasses import dataclass
from functools import lru_cache

from sweep.model.kinds import Shape

# The slices, each with the layout of the tensor that it is cut from.
_SLICED = {"offset": "contiguous", "channel_slice": "contiguous", "channels_last_slice": "channels_last"}
LAYOUTS = ("contiguous", "channels_last", "strided", "permuted", "misaligned", *_SLICED)
# It is odd, so that a strided view is not aligned for vector loads either.
_STRIDED_OFFSET = 3
# A slice has this many elements on each side, which keeps it aligned in every dtype.
_AROUND_A_SLICE = 256
_OTHER_CHANNELS = 8


@dataclass(frozen=True)
class Layout:
    strides: Shape
    offset: int
    storage_size: int


@lru_cache(maxsize=1024)
def lay_out(shape: Shape, name: str) -> Layout:
    """The strides are explicit, because only they tell the layouts apart where there is one channel."""
    if name == "expanded":
        return Layout((0,) * len(shape), 0, 1)
    if name in _SLICED:
        wider = (shape[0], shape[1] + _OTHER_CHANNELS * (name != "offset"), *shape[2:])
        whole = lay_out(wider, _SLICED[name])
        return Layout(whole.strides, _AROUND_A_SLICE, whole.storage_size + 2 * _AROUND_A_SLICE)
    fastest_first = list(reversed(range(len(shape))))
    if name == "channels_last":
        fastest_first = [1, *fastest_first[:-2], 0]
    elif name == "permuted":
        fastest_first.reverse()
    # A strided view skips every other element, and one more after each row, plane and sample.
    step, gap, offset = (2, 1, _STRIDED_OFFSET) if name == "strided" else (1, 0, int(name == "misaligned"))
    strides = [0] * len(shape)
    for axis in fastest_first:
        strides[axis] = step
        step = step * max(shape[axis], 1) + gap
    return Layout(tuple(strides), offset, offset + step)


def layout_of(shape: Shape, strides: Shape, may_be_expanded: bool = False) -> str:
    names = ["contiguous", "channels_last", "permuted", *(["expanded"] if may_be_expanded else [])]
    # First as they are, since kernels go by the strides of axes of length 1 too.
    for axes in (range(len(shape)), [axis for axis, n in enumerate(shape) if n > 1]):
        for name in names:
            if all(lay_out(shape, name).strides[axis] == strides[axis] for axis in axes):
                return name
    return "strided"
