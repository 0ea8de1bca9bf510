"""Operands that differ by role, as those of a model in training do. docs/judging.md describes them.

Each channel is scaled by a power of two, and the weight undoes the scales of both its sides. So all the terms
of one sum have the same scale, and a sum is exact wherever it would be without the scales.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from sweep.judge.fills import fill_array, shared
from sweep.model.case import Case
from sweep.model.dtypes import DTYPES, FLOAT16
from sweep.model.fills import PATTERN_LENGTH
from sweep.model.job import Array
from sweep.model.kinds import Shape
from sweep.model.roles import OPERAND_OF, PLAIN_ROLES

# Few values of either fill are larger, before they are scaled.
LARGEST_UNSCALED = 4.0
# A smaller operand gets no zeros, or they could leave nothing to check.
_LEAST_WITH_ZEROS = 24
# For an even seed, and for an odd one.
_PRUNED = (0.55, 0.9)


@dataclass(frozen=True)
class _Exponents:
    """Those of the channels repeat at a prime distance, so that a slip by a block of channels shows."""

    inputs: tuple[int, ...] = (13, 0, -7, 5, -12, 9, -3)
    outputs: tuple[int, ...] = (-5, 0, -9, -2, -14)
    upstream: int = -28


_OF_FLOAT16 = _Exponents((2, 0, -2), (-2, 0, -1), -3)


@dataclass(frozen=True)
class _Recipe:
    """All that an operand depends on beside its own shape, so that cases which agree in it share arrays."""

    fill: str
    dtype: str
    seed: int
    is_rectified: bool
    # A fused op and an expanded gradient treat all output channels alike.
    has_output_scales: bool

    @classmethod
    def of(cls, case: Case) -> "_Recipe":
        has_output_scales = not case.post_ops and case.grad_layout != "expanded"
        return cls(case.source.drawn_as, case.dtype, case.seed, case.pre != "relu", has_output_scales)


def operand_of_a_model(case: Case, role: str, thinning: int) -> Array:
    """The role is a plain one. An expanded gradient is one value."""
    assert role in PLAIN_ROLES
    shape = (1, 1) if case.operand(role).layout == "expanded" else case.shapes[role]
    grouping = (case.groups, case.transposed) if role == "weight" else ()
    return shared(_operand, shape, role, _Recipe.of(case), thinning, *grouping)


def _operand(shape: Shape, role: str, recipe: _Recipe, thinning: int, *grouping: int) -> Array:
    values = fill_array(role, shape, recipe.fill, recipe.dtype, thinning, recipe.seed)
    if role == "input" and recipe.is_rectified:
        values = rectified(values)
    elif role in ("weight", "grad_output"):
        values = pruned(values, role, recipe.seed)
    scaled = values * _scales(shape, role, recipe, *grouping).astype(values.dtype)
    return DTYPES[recipe.dtype].round(scaled) if DTYPES[recipe.dtype] is FLOAT16 else scaled


def rectified(values: Array) -> Array:
    """A relu that multiplies by a mask leaves -0.0. A band, a channel and a sample are blank."""
    if values.size < _LEAST_WITH_ZEROS:
        return np.abs(values)
    kept: Array = values * (values > 0)
    kept[:, :, : values.shape[2] // 3] = 0
    kept[:, 2:-1][:, :1] = kept[1:-1][:1] = 0
    return kept


def pruned(values: Array, role: str, seed: int) -> Array:
    """Single values are zero, and so is one whole filter or sample."""
    if values.size < _LEAST_WITH_ZEROS:
        return values
    share = _PRUNED[seed % 2 if role == "weight" else 0]
    drawn = values.shape if values.size <= PATTERN_LENGTH else (PATTERN_LENGTH,)
    is_pruned = fill_array(f"{role} pruning", drawn, "uniform", "float32", 1, seed) < share
    kept = np.where(np.resize(is_pruned, values.shape), 0, values)
    kept[2:-1][:1] = 0
    return kept


@lru_cache(maxsize=256)
def _scales(shape: Shape, role: str, recipe: _Recipe, groups: int = 1, transposed: int = False) -> Array:
    """They broadcast to the operand's shape."""
    exponents = _OF_FLOAT16 if DTYPES[recipe.dtype] is FLOAT16 else _Exponents()
    inputs, outputs = exponents.inputs, exponents.outputs if recipe.has_output_scales else (0,)
    if role == "bias":
        return np.asarray(np.ldexp(1.0, np.resize(outputs, shape)))
    if role == "weight":
        first, second = (np.negative(inputs), outputs) if transposed else (outputs, np.negative(inputs))
        within = np.resize(second, (groups, shape[1])).repeat(shape[0] // groups, axis=0)
        powers = np.resize(first, (shape[0], 1)) + within
    elif role == "input":
        powers = np.resize(inputs, (1, shape[1]))
    else:
        powers = exponents.upstream - np.resize(outputs, (1, shape[1]))
    return np.asarray(np.ldexp(1.0, powers)).reshape(*powers.shape, *[1] * (len(shape) - 2))


def scales_of_result(case: Case, tensor: str) -> Array:
    """The scale of each element's terms, in a shape that broadcasts to the result's."""
    recipe, role = _Recipe.of(case), OPERAND_OF[tensor]
    # A loss's gradient has the inverse scales of its operand, and the upstream gradient those of the output.
    loss = _scales((1, 1), "grad_output", recipe) * _scales((1,), "bias", recipe)
    grouping = (case.groups, case.transposed) if role == "weight" else ()
    scales: Array = loss.item() / _scales(case.shapes[role], role, recipe, *grouping)
    return scales
