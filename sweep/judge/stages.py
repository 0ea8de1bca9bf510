"""The reference as a list of stages, in float64, by code that no device shares."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np

from sweep.judge.maps import Geometry, correlate, gather, scatter
from sweep.model.case import Case
from sweep.model.job import Array
from sweep.model.tensors import OPERAND_OF

Operands = Mapping[str, Array]


class Stage(ABC):
    """One step from the input towards the output. Its operand `input` is what the step before gave."""

    # The operands that enter here.
    roles: tuple[str, ...] = ()
    gradient_reads_input = True

    @abstractmethod
    def forward(self, case: Case, operands: Operands) -> Array: ...

    @abstractmethod
    def gradient(self, case: Case, operands: Operands, role: str) -> Array:
        """Of `input` or one of `roles`. Here `grad_output` is the gradient of this stage's result."""


class Convolve(Stage):
    roles = ("weight",)

    def forward(self, case: Case, operands: Operands) -> Array:
        factors = _in_groups(case, operands, "input", "weight")
        values = (scatter if case.transposed else gather)(*factors, Geometry.of(case))
        return values.reshape(case.shapes["grad_output"])

    def gradient(self, case: Case, operands: Operands, role: str) -> Array:
        if role == "input":
            factors = _in_groups(case, operands, "grad_output", "weight")
            values = (gather if case.transposed else scatter)(*factors, Geometry.of(case))
        else:
            wide_first = ("grad_output", "input") if case.transposed else ("input", "grad_output")
            values = correlate(*_in_groups(case, operands, *wide_first), Geometry.of(case))
        return values.reshape(case.shapes[role])


class AddBias(Stage):
    roles = ("bias",)
    gradient_reads_input = False

    def forward(self, case: Case, operands: Operands) -> Array:
        values = operands["input"]
        if case.bias:
            values += operands["bias"].reshape(-1, *[1] * case.rank)  # in place, as no other holds this array
        return values

    def gradient(self, case: Case, operands: Operands, role: str) -> Array:
        upstream = operands["grad_output"]
        return upstream if role == "input" else upstream.sum((0, *range(2, upstream.ndim)), np.float64)


STAGES = (Convolve(), AddBias())


def compute(case: Case, operands: Operands, tensor: str) -> Array:
    """It reads only the operands that the tensor depends on."""
    if tensor == "output":
        return _after(STAGES, case, operands)["input"]
    role, operands = OPERAND_OF[tensor], dict(operands)
    for place, stage in reversed(list(enumerate(STAGES))):
        given = _after(STAGES[:place], case, operands) if stage.gradient_reads_input else operands
        if role in stage.roles:
            return stage.gradient(case, given, role)
        operands["grad_output"] = stage.gradient(case, given, "input")
    return operands["grad_output"]


def _after(stages: Sequence[Stage], case: Case, operands: Operands) -> Operands:
    for stage in stages:
        operands = {**operands, "input": stage.forward(case, operands)}
    return operands


def _in_groups(case: Case, operands: Operands, first: str, second: str) -> tuple[Array, Array]:
    def split(role: str) -> Array:
        shape, axis = operands[role].shape, int(role != "weight")
        return operands[role].reshape(
            *shape[:axis], case.groups, shape[axis] // case.groups, *shape[axis + 1 :]
        )

    return split(first), split(second)
