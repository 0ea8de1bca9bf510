import numpy as np
import pytest
import torch

from sweep.devices.pytorch.tensors import Operand
from sweep.model.layouts import LAYOUTS


def operand(shape, layout, dtype="float32"):
    return Operand(np.arange(np.prod(shape), dtype=np.float32).reshape(shape), dtype, layout)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(2, 3, 4), (2, 3, 4, 5), (1, 1, 2, 1, 3), (0, 2, 3, 3)])
def test_a_layout_keeps_the_values(layout, shape):
    assert torch.equal(
        operand(shape, layout, "bfloat16").view(), operand(shape, "contiguous", "bfloat16").view()
    )


@pytest.mark.parametrize(
    ("layout", "strides"),
    [
        ("contiguous", (20, 20, 5, 1)),
        ("channels_last", (20, 1, 5, 1)),
        ("permuted", (1, 2, 2, 8)),
        ("strided", (46, 45, 11, 2)),
        ("expanded", (0, 0, 0, 0)),
    ],
)
def test_strides_differ_even_with_one_channel(layout, strides):
    assert operand((2, 1, 4, 5), layout).view().stride() == strides


def test_the_gaps_of_a_strided_view_are_poisoned_and_watched():
    strided = operand((1, 1, 2, 2), "strided")
    gap = strided.view().as_strided((1,), (1,), strided.view().storage_offset() + 1)
    assert gap.isnan()
    assert not strided.changed()
    gap.zero_()
    assert strided.changed()
