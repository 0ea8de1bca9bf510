"""The three linear maps behind every convolution and gradient, in float64.

A convolution pairs a *wide* tensor, which windows slide over, with a *narrow* one that has an element for
each window. For a plain op the input is wide and the output narrow; a transposed op swaps them.

    gather:     wide, weight   -> narrow
    scatter:    narrow, weight -> wide
    correlate:  wide, narrow   -> weight

Activations are laid out (batch, group, channel, *space), weights (group, narrow channel, wide channel,
*taps). Each map is a matrix product over the windows, in blocks that bound its memory.
"""

from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np

from sweep.model.case import Case
from sweep.model.job import Array
from sweep.model.kinds import Shape

BLOCK_ELEMENTS = 2**19


class Windows(NamedTuple):
    wide: Shape
    narrow: Shape
    kernel: Shape
    stride: Shape
    dilation: Shape
    pads: tuple[tuple[int, int], ...]
    # What the products are computed in. Only a bound may take less than float64.
    dtype: str = "float64"

    @classmethod
    def of(cls, case: Case, dtype: str = "float64") -> "Windows":
        wide, narrow = case.sides
        return cls(wide, narrow, case.kernel, case.stride, case.dilation, case.pads, dtype)


class _Block:
    """Some samples, groups and rows of windows, and the padded patch of the wide tensor under them."""

    def __init__(self, geometry: Windows, samples: slice, groups: slice, rows: range) -> None:
        self.geometry = geometry
        self.groups = groups
        self.positions = (len(rows), *geometry.narrow[1:])
        self.in_narrow = (samples, groups, slice(None), slice(rows.start, rows.stop))
        in_wide, in_patch, patch = [samples, groups, slice(None)], [slice(None)] * 3, []
        for axis, length in enumerate(geometry.wide):
            stride = geometry.stride[axis]
            start = (rows.start * stride if axis == 0 else 0) - geometry.pads[axis][0]
            span = (
                (self.positions[axis] - 1) * stride
                + (geometry.kernel[axis] - 1) * geometry.dilation[axis]
                + 1
            )
            first = max(start, 0)
            stop = max(first, min(start + span, length))
            in_wide.append(slice(first, stop))
            in_patch.append(slice(first - start, stop - start))
            patch.append(span)
        self.in_wide, self.in_patch, self.patch = tuple(in_wide), tuple(in_patch), tuple(patch)

    def windows(self, wide: Array) -> Array:
        """(sample, group, channel and tap, position)"""
        geometry, part = self.geometry, wide[self.in_wide]
        if part.shape[3:] == self.patch:  # no padding
            patch = np.ascontiguousarray(part)
        else:
            patch = np.zeros(part.shape[:3] + self.patch, geometry.dtype)
            patch[self.in_patch] = part
        steps = patch.strides[3:]
        # A step past the patch is never taken, and in bytes it could overflow.
        between_taps, between_windows = (
            tuple(step * min(n, span) for step, n, span in zip(steps, numbers, self.patch, strict=True))
            for numbers in (geometry.dilation, geometry.stride)
        )
        shape = part.shape[:3] + geometry.kernel + self.positions
        view = np.ndarray(shape, patch.dtype, patch, 0, patch.strides[:3] + between_taps + between_windows)
        return np.ascontiguousarray(view, geometry.dtype).reshape(*part.shape[:2], -1, prod(self.positions))

    def rows(self, narrow: Array) -> Array:
        """(sample, group, channel, position)"""
        part = narrow[self.in_narrow]
        return np.ascontiguousarray(part, self.geometry.dtype).reshape(*part.shape[:3], -1)

    def overlap(self, windows: Array) -> Array:
        """The adjoint of `windows`: add them up where they lie, one axis at a time."""
        geometry, values = self.geometry, windows
        for axis, length in enumerate(self.patch):
            # The later taps and the earlier spatial axes lie between this axis' taps and its positions.
            between = prod(geometry.kernel[axis + 1 :]) * prod(self.patch[:axis])
            taps, positions = geometry.kernel[axis], self.positions[axis]
            pairs = values.reshape(-1, taps, between, positions, prod(self.positions[axis + 1 :]))
            values = _add_up(pairs, geometry.dilation[axis], geometry.stride[axis], length)
        return values.reshape(*windows.shape[:2], -1, *self.patch)[self.in_patch]


def _add_up(pairs: Array, dilation: int, stride: int, length: int) -> Array:
    """Maps (any, tap, any, position, any) to (any, any, tap * dilation + position * stride, any)."""
    outer, inner, layers = dilation, stride, pairs.transpose(1, 3, 0, 2, 4)
    if len(layers) > layers.shape[1]:  # loop over whichever are fewer, taps or positions
        outer, inner, layers = inner, outer, layers.swapaxes(0, 1)
    sums = np.zeros((length, *layers.shape[2:]), pairs.dtype)
    span = (layers.shape[1] - 1) * inner + 1
    # In this order each addition runs over long stretches of memory.
    for index, layer in enumerate(np.ascontiguousarray(layers)):
        sums[index * outer : index * outer + span : inner] += layer
    return sums.transpose(1, 2, 0, 3)


@lru_cache(maxsize=4)  # a case's maps share them
def _blocks(geometry: Windows, batch: int, groups: int, channels: tuple[int, ...], most: int) -> list[_Block]:
    narrow_channels, wide_channels = channels
    per_window = narrow_channels + wide_channels * max(prod(geometry.kernel), prod(geometry.stride))
    room = max(1, most // (per_window * prod(geometry.narrow[1:])))
    height = geometry.narrow[0]
    row_step = min(height, room)
    group_step = max(1, min(groups, room // height))
    sample_step = max(1, room // (height * groups))
    return [
        _Block(
            geometry,
            slice(sample, sample + sample_step),
            slice(group, group + group_step),
            range(row, min(row + row_step, height)),
        )
        for sample in range(0, batch, sample_step)
        for group in range(0, groups, group_step)
        for row in range(0, height, row_step)
    ]


def _matrices(weight: Array, geometry: Windows) -> Array:
    return weight.reshape(*weight.shape[:2], -1).astype(geometry.dtype)


def gather(wide: Array, weight: Array, geometry: Windows) -> Array:
    matrices = _matrices(weight, geometry)
    narrow = np.empty((len(wide), *weight.shape[:2], *geometry.narrow))
    for block in _blocks(geometry, len(wide), len(weight), weight.shape[1:3], BLOCK_ELEMENTS):
        product = matrices[block.groups] @ block.windows(wide)
        narrow[block.in_narrow] = product.reshape(product.shape[:3] + block.positions)
    return narrow


def scatter(narrow: Array, weight: Array, geometry: Windows) -> Array:
    matrices = _matrices(weight, geometry).swapaxes(1, 2)
    wide = np.zeros((len(narrow), len(weight), weight.shape[2], *geometry.wide))
    for block in _blocks(geometry, len(narrow), len(weight), weight.shape[1:3], BLOCK_ELEMENTS):
        wide[block.in_wide] += block.overlap(matrices[block.groups] @ block.rows(narrow))
    return wide


def correlate(wide: Array, narrow: Array, geometry: Windows) -> Array:
    batch, groups = wide.shape[:2]
    channels = (narrow.shape[2], wide.shape[2])
    weight = np.zeros((groups, channels[0], channels[1] * prod(geometry.kernel)))
    for block in _blocks(geometry, batch, groups, channels, BLOCK_ELEMENTS):
        windows, rows = block.windows(wide), block.rows(narrow)
        # Samples join the positions, so that no weight-sized product is held for each of them.
        left = rows.transpose(1, 2, 0, 3).reshape(*rows.shape[1:3], -1)
        right = windows.transpose(1, 2, 0, 3).reshape(*windows.shape[1:3], -1)
        weight[block.groups] += left @ right.swapaxes(1, 2)
    return weight.reshape(groups, *channels, *geometry.kernel)
