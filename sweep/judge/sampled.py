"""The reference at the sampled places of an output that is too large to compute whole."""

from collections.abc import Mapping, Sequence

import numpy as np

from sweep.judge.reference import Expected
from sweep.model.caching import once
from sweep.model.case import Case
from sweep.model.job import Array
from sweep.model.kinds import Shape
from sweep.model.layouts import lay_out
from sweep.model.sampled import sampled_places

_BLOCK = 2**21


class ExpectedAtPlaces(Expected):
    @property
    def shape(self) -> Shape:
        return self.values.shape

    @once
    def values(self) -> Array:
        return _at_places(self.job.case, self.operands)

    @once
    def sums(self) -> Array:
        return _at_places(self.job.case, {role: np.abs(one) for role, one in self.operands.items()})

    @once
    def spread(self) -> Array:
        return np.sqrt(_at_places(self.job.case, {role: one**2 for role, one in self.operands.items()}))


def _at_places(case: Case, patterns: Mapping[str, Array]) -> Array:
    def read(role: str, index: Sequence[Array | int]) -> Array:
        """An operand's memory holds its pattern again and again."""
        layout = lay_out(case.shapes[role], case.operand(role).layout)
        offsets = layout.offset + sum(np.multiply(*pair) for pair in zip(index, layout.strides, strict=True))
        values: Array = patterns[role][offsets % len(patterns[role])].astype(np.float64)
        return values

    places = np.array(sampled_places(case))[..., None]
    inputs, outputs = case.in_channels // case.groups, case.out_channels // case.groups
    stride, dilation, before, size = (
        np.reshape(one, (-1, 1, 1)) for one in (case.stride, case.dilation, case.leading_pads, case.size)
    )
    results = []
    for block in np.array_split(places, 1 + places.shape[1] * inputs // _BLOCK, axis=1):
        sample, filter, window = block[0], block[1], block[2:]
        channel = filter // outputs * inputs + (within := np.arange(inputs))
        total = read("bias", [filter[:, 0]]) if case.bias else np.zeros(len(sample))
        for tap in np.ndindex(case.kernel):
            shift = np.reshape(tap, (-1, 1, 1)) * dilation - before
            at, off_step = (
                np.divmod(window - shift, stride) if case.transposed else (window * stride + shift, 0)
            )
            is_inside = ((at >= 0) & (at < size) & (off_step == 0)).all(axis=0)
            weight = read(
                "weight", [*((channel, filter % outputs) if case.transposed else (filter, within)), *tap]
            )
            total += (is_inside * read("input", [sample, channel, *at]) * weight).sum(axis=1)
        results.append(total)
    return np.concatenate(results)
