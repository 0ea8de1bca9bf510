"""The reference for operands or keys other than the case's own: what a certain mistake would give."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from sweep.judge.reference import compute
from sweep.model.case import OPERAND_OF, Case, Shape
from sweep.model.job import Array
from sweep.model.validity import why_invalid


def compute_with(case: Case, operands: Mapping[str, Array], tensor: str, **changes: Any) -> Array:
    """`changes` are operands by role, and keys. All is cut or padded to the shape that it should have."""
    shape = case.shapes[OPERAND_OF[tensor]]
    operands = {role: changes.pop(role, values) for role, values in operands.items()}
    case = replace(case, **changes)
    if why_invalid(case):
        return np.zeros(shape)
    operands = {role: _fit(values, case.shapes[role]) for role, values in operands.items()}
    return _fit(compute(case, operands, tensor), shape)


def _fit(values: Array, shape: Shape) -> Array:
    if values.shape == shape:
        return values
    fitted = np.zeros(shape)
    common = tuple(slice(min(lengths)) for lengths in zip(shape, values.shape, strict=True))
    fitted[common] = values[common]
    return fitted
