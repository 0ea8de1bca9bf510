"""The reference of a whole case, in float64, by code that no device shares."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from sweep.judge.maps import Windows, correlate, gather, scatter
from sweep.model.case import Case
from sweep.model.dtypes import QUANTIZED_DTYPES
from sweep.model.job import Array
from sweep.model.roles import FACTORS
from sweep.model.steps import BORDERS, Step, relu

Operands = Mapping[str, Array]
_LARGE = 2**16


def compute(case: Case, operands: Operands, tensor: str) -> Array:
    """One result of the case. Only the operands that it depends on are read."""
    if tensor == "grad_bias":
        upstream = operands["grad_output"]
        total: Array = upstream.sum((0, *range(2, upstream.ndim)), np.float64)
        return total
    if tensor != "output":
        return _convolution(case, operands, tensor)
    real = _real(case, operands)
    values = _before_the_steps(case, real)
    for step in case.post_steps:
        values = step.reference(values, *operands_of(step, case, real))
    return np.clip(_stored(values, real), *QUANTIZED_DTYPES[case.dtype]) if case.is_quantized else values


def operands_of(step: Step, case: Case, operands: Operands) -> list[Array]:
    return [along_channels(operands[role].astype(np.float64), case) for role in step.roles]


def along_channels(addend: Array, case: Case) -> Array:
    """An operand that is added to a result, in a shape that broadcasts to the result's."""
    return addend.reshape(-1, *[1] * case.rank) if addend.ndim == 1 else addend


def step_inputs(case: Case, operands: Operands) -> Iterator[tuple[Step, Array]]:
    """Each step after the convolution, and a quantized case's saturation, with the values that it gets."""
    real = _real(case, operands)
    values = _before_the_steps(case, real)
    for step in case.post_steps:
        yield step, values
        values = step.reference(values, *operands_of(step, case, real))
    if case.is_quantized:
        yield Step(np.clip, shows=QUANTIZED_DTYPES[case.dtype]), _stored(values, real)


def sum_of_terms(case: Case, operands: Operands, tensor: str) -> Array:
    """Each element's sum of the absolute values of its terms. Clipping would not make its error smaller."""
    sizes = {role: np.abs(values) for role, values in _real(case, operands).items()}
    if tensor == "grad_bias":
        return compute(case, sizes, tensor)
    # Generated real values lie well inside float32's range, and a bound needs few digits.
    is_rough = not (case.source.whole or case.source.supplied) and case.elements > _LARGE
    sums = _convolution(case, sizes, tensor, "float32" if is_rough else "float64")
    return _grown(case, sizes, sums) if tensor == "output" else sums


def spread_of_terms(case: Case, operands: Operands, tensor: str) -> Array:
    """Each element's root of the sum of its squared terms: its usual size, were their signs random."""
    sizes = {role: np.abs(values, dtype=np.float64) for role, values in operands.items()}
    squares = {role: np.square(sizes[role]) for role in FACTORS[tensor]}
    if tensor != "output":
        return np.sqrt(compute(case, squares, tensor))
    return _grown(case, sizes, np.sqrt(_convolution(case, squares, tensor)))


def _grown(case: Case, sizes: Operands, convolved: Array) -> Array:
    """The size of the output, from that of the convolution's result and those of the other operands."""
    size = _with_bias(case, convolved, sizes)
    for step in case.post_steps:
        if step.roles:
            size = step.inner_size(size, *operands_of(step, case, sizes))
    return _stored(size, sizes) if case.is_quantized else size


def _before_the_steps(case: Case, real: Operands) -> Array:
    if case.pre == "relu":
        real = {**real, "input": relu(real["input"])}
    return _with_bias(case, _convolution(case, real, "output"), real)


def _with_bias(case: Case, convolved: Array, operands: Operands) -> Array:
    if case.bias:
        convolved += along_channels(operands["bias"], case)  # in place, as no other holds this array
    return convolved


def _stored(values: Array, operands: Operands) -> Array:
    """The stored values that stand for real ones, not yet rounded."""
    stored: Array = values / operands["output_scale"].item() + operands["output_zero_point"].item()
    return stored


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
        whose = "addend" if "addend_scale" in real else "output"
        real["addend"] = (real["addend"] - real[f"{whose}_zero_point"]) * real[f"{whose}_scale"]
    return real


def _convolution(case: Case, operands: Operands, tensor: str, dtype: str = "float64") -> Array:
    """The output of the op without its bias, or the gradient of its input or its weight."""
    if case.pre in BORDERS:
        return _with_border(case, operands, tensor)
    if tensor == "grad_weight":
        wide_first = ("grad_output", "input") if case.transposed else ("input", "grad_output")
        values = correlate(*_in_groups(case, operands, *wide_first), Windows.of(case, dtype))
    else:
        spreads_windows = (tensor == "output") == case.transposed
        factors = _in_groups(case, operands, *FACTORS[tensor])
        values = (scatter if spreads_windows else gather)(*factors, Windows.of(case, dtype))
    return values.reshape(case.result(tensor).shape)


def _with_border(case: Case, operands: Operands, tensor: str) -> Array:
    places: Any = (slice(None), slice(None), *np.ix_(*border_sources(case)))
    if tensor != "grad_input":
        return _convolution(case.after_padding, {**operands, "input": operands["input"][places]}, tensor)
    gradient = np.zeros(case.shapes["input"])
    np.add.at(gradient, places, _convolution(case.after_padding, operands, tensor))
    return gradient


def border_sources(case: Case) -> list[Array]:
    """The place in the input that each value of the padded input comes from, on each axis."""
    axes = zip(case.size, case.pads, strict=True)
    return [BORDERS[case.pre].source(np.arange(-before, n + after), n) for n, (before, after) in axes]


def _in_groups(case: Case, operands: Operands, first: str, second: str) -> tuple[Array, Array]:
    def split(role: str) -> Array:
        shape, axis = operands[role].shape, int(role != "weight")
        return operands[role].reshape(
            *shape[:axis], case.groups, shape[axis] // case.groups, *shape[axis + 1 :]
        )

    return split(first), split(second)
