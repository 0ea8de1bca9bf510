"""The strides of each layout.

They are explicit because a tensor with one channel is "contiguous" in both of PyTorch's memory formats:
only its strides tell the two apart, and kernels do go wrong over that.
"""

from dataclasses import dataclass
from functools import lru_cache

from sweep.model.case import Case, Shape

# Odd, so that the view is not aligned for vector loads either.
_STRIDED_OFFSET = 3


@dataclass(frozen=True)
class Layout:
    strides: Shape
    offset: int
    storage_size: int


def layout_name(case: Case, role: str) -> str:
    names = {"input": case.input_layout, "weight": case.weight_layout, "grad_output": case.grad_layout}
    return names.get(role, "contiguous")


@lru_cache(maxsize=1024)
def lay_out(shape: Shape, name: str) -> Layout:
    if name == "expanded":
        return Layout((0,) * len(shape), 0, 1)
    fastest_first = list(reversed(range(len(shape))))
    if name == "channels_last":
        fastest_first = [1, *fastest_first[:-2], 0]
    elif name == "permuted":
        fastest_first.reverse()
    # A strided view skips every other element, and one more after each row, plane and sample.
    step, gap, offset = (2, 1, _STRIDED_OFFSET) if name == "strided" else (1, 0, 0)
    strides = [0] * len(shape)
    for axis in fastest_first:
        strides[axis] = step
        step = step * max(shape[axis], 1) + gap
    return Layout(tuple(strides), offset, offset + step)
