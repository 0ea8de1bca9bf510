"""The reference as a list of stages, in float64, by code that no device shares."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from sweep.judge.maps import Geometry, correlate, gather, scatter
from sweep.model.case import Case
from sweep.model.job import Array
from sweep.model.tensors import BATCHNORM_EPSILON, FACTORS, OPERAND_OF, QUANTIZED_DTYPES

Operands = Mapping[str, Array]


class Stage(ABC):
    """One step from the input towards the output. Its operand `input` is what the step before gave."""

    # The operands that enter here.
    roles: tuple[str, ...] = ()
    gradient_reads_input = True

    @abstractmethod
    def forward(self, case: Case, operands: Operands) -> Array: ...

    def gradient(self, case: Case, operands: Operands, role: str) -> Array:
        """Of `input` or one of `roles`. Here `grad_output` is the gradient of this stage's result."""
        raise NotImplementedError("a case with this stage is forward only")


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
            values += along_channels(operands["bias"], case)  # in place, as no other holds this array
        return values

    def gradient(self, case: Case, operands: Operands, role: str) -> Array:
        upstream = operands["grad_output"]
        return upstream if role == "input" else upstream.sum((0, *range(2, upstream.ndim)), np.float64)


class BatchNorm(Stage):
    def forward(self, case: Case, operands: Operands) -> Array:
        mean, variance, gamma, beta = (
            along_channels(operands[role].astype(np.float64), case)
            for role in ("mean", "variance", "gamma", "beta")
        )
        values: Array = (operands["input"] - mean) * (gamma / np.sqrt(variance + BATCHNORM_EPSILON)) + beta
        return values


class Add(Stage):
    def forward(self, case: Case, operands: Operands) -> Array:
        values: Array = operands["input"] + operands["addend"]
        return values


@dataclass(frozen=True)
class Clip(Stage):
    least: float
    greatest: float = np.inf

    def forward(self, case: Case, operands: Operands) -> Array:
        values: Array = np.clip(operands["input"], self.least, self.greatest)
        return values


class Rescale(Stage):
    """From real values to stored ones, not yet rounded."""

    def forward(self, case: Case, operands: Operands) -> Array:
        values: Array = (
            operands["input"] / operands["output_scale"].item() + operands["output_zero_point"].item()
        )
        return values


STAGES = (Convolve(), AddBias())
_FUSED = {"batchnorm": BatchNorm(), "add": Add(), "relu": Clip(0), "relu6": Clip(0, 6)}


def _forward_stages(case: Case) -> list[Stage]:
    before = [_FUSED[case.pre]] if case.pre in _FUSED else []
    quantize = [Rescale(), Clip(*QUANTIZED_DTYPES[case.dtype])] if case.is_quantized else []
    return [*before, *STAGES, *(_FUSED[name] for name in case.post_ops), *quantize]


def _real(case: Case, operands: Operands) -> Operands:
    """What the stored values of a quantized case stand for."""
    if not case.is_quantized:
        return operands
    real = {role: values.astype(np.float64) for role, values in operands.items()}
    weight, scales = real["weight"], np.broadcast_to(real["weight_scale"], case.out_channels)
    filters = weight.reshape(case.groups, -1, weight.shape[1], weight[0, 0].size)
    by_filter = scales.reshape(case.groups, *((1, -1) if case.transposed else (-1, 1)), 1)
    real["weight"] = (filters * by_filter).reshape(weight.shape)
    real["input"] = (real["input"] - case.zero_point) * real["input_scale"]
    if "bias" in real:
        real["bias"] *= real["input_scale"] * scales
    if "addend" in real:
        real["addend"] = (real["addend"] - real["output_zero_point"]) * real["output_scale"]
    return real


def sum_of_terms(case: Case, operands: Operands, tensor: str) -> Array:
    """Each element's sum of the absolute values of its terms. Clipping would not make its error smaller."""
    sizes = {role: np.abs(values) for role, values in _real(case, operands).items()}
    if tensor != "output":
        return compute(case, sizes, tensor)
    return _grown(case, sizes, Convolve().forward(case, sizes))


def spread_of_terms(case: Case, operands: Operands, tensor: str) -> Array:
    """Each element's root of the sum of its squared terms: its usual size, were their signs random."""
    sizes = {role: np.abs(values, dtype=np.float64) for role, values in operands.items()}
    squares = {role: np.square(sizes[role]) for role in FACTORS[tensor]}
    if tensor != "output":
        return np.sqrt(compute(case, squares, tensor))
    return _grown(case, sizes, np.sqrt(Convolve().forward(case, squares)))


def _grown(case: Case, sizes: Operands, convolved: Array) -> Array:
    """The size of the output, from that of the convolution's result and those of the other operands."""
    sizes = {**sizes, "input": convolved} | ({"mean": -sizes["mean"]} if "mean" in sizes else {})
    later = [one for one in _forward_stages(case) if not isinstance(one, Clip | Convolve)]
    return _after(later, case, sizes)["input"]


def clippings(case: Case, operands: Operands) -> Iterator[tuple[Clip, Array]]:
    """Each activation or saturation after the convolution, with the values that it gets."""
    operands = _real(case, operands)
    for place, stage in enumerate(_forward_stages(case)):
        if place and isinstance(stage, Clip):
            yield stage, operands["input"]
        operands = _after([stage], case, operands)


def along_channels(addend: Array, case: Case) -> Array:
    """An operand that is added to a result, in a shape that broadcasts to the result's."""
    return addend.reshape(-1, *[1] * case.rank) if addend.ndim == 1 else addend


def compute(case: Case, operands: Operands, tensor: str) -> Array:
    """It reads only the operands that the tensor depends on."""
    if tensor == "output":
        return _after(_forward_stages(case), case, _real(case, operands))["input"]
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
