"""The inputs of an ONNX model: the user's, and plausible ones for those that the user did not give."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sweep.cases.importers.onnx_model import dimension_name, is_dynamic, read_dims
from sweep.cases.importers.onnx_sample import sample_shapes
from sweep.judge.fills import fill_array
from sweep.model.errors import BadInput, quote
from sweep.model.files import expanded
from sweep.model.job import Array

# The length of a dynamic axis, by the rank of a float input: audio, frames of features, an image, a volume.
_USUAL_LENGTHS = {1: 16_000, 2: 16_000, 3: 200, 4: 224}
_OTHER_LENGTH, _COLOURS = 32, 3
# A float input of up to this many values is taken for settings, which 1 suits.
_MOST_SETTINGS = 8
_SMALL_VOCABULARY = 30


def open_inputs(graph: Any) -> list[Any]:
    constants = {one.name for one in graph.initializer}
    return [one for one in graph.input if one.name not in constants]


def given_inputs(graph: Any, sample: str | None) -> dict[str, Array]:
    if not sample:
        return {}
    values = {one.name: one for one in open_inputs(graph)}
    sample_shapes(sample, graph, list(values))
    with np.load(expanded(sample), allow_pickle=False) as file:
        return {name: _in_its_dtype(file[name], values[name], sample) for name in file}


def _dtype_of(value: Any) -> Any:
    from onnx.helper import tensor_dtype_to_np_dtype

    return tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)


def _in_its_dtype(array: Array, value: Any, sample: str) -> Array:
    dtype = _dtype_of(value)
    if array.dtype.kind not in "fiub" or (
        dtype.kind != "f" and not np.array_equal(array.astype(dtype), array)
    ):
        raise BadInput(f"--input {sample}: {quote(value.name)} holds {array.dtype}; save it as {dtype}")
    return array.astype(dtype, order="C")


def made_up_inputs(graph: Any, given: Mapping[str, Array], dims: Sequence[str]) -> dict[str, Array]:
    values = open_inputs(graph)
    names = [dimension_name(one, axis) for one in values for axis, _ in _dynamic_axes(one)]
    sizes = read_dims(dims, names)
    for value in (one for one in values if one.name in given):
        sizes |= {
            dimension_name(value, axis): given[value.name].shape[axis] for axis, _ in _dynamic_axes(value)
        }
    shapes = {one.name: given[one.name].shape if one.name in given else _shape(one, sizes) for one in values}
    length = max((shape[1] for shape in shapes.values() if len(shape) > 1), default=1)
    return {one.name: _plausible(one, shapes[one.name], length) for one in values if one.name not in given}


def _dynamic_axes(value: Any) -> list[tuple[int, Any]]:
    return [(axis, dim) for axis, dim in enumerate(value.type.tensor_type.shape.dim) if is_dynamic(dim)]


def _shape(value: Any, sizes: dict[str, int]) -> tuple[int, ...]:
    """It adds the sizes that it chooses, since other inputs may share them."""
    shape = [dim.dim_value for dim in value.type.tensor_type.shape.dim]
    is_a_signal = _dtype_of(value).kind == "f" or len(shape) > 3
    for axis, _ in _dynamic_axes(value):
        usual = _USUAL_LENGTHS.get(len(shape), _OTHER_LENGTH) if is_a_signal else _OTHER_LENGTH
        usual = _COLOURS if axis == 1 and len(shape) > 3 else usual
        shape[axis] = sizes.setdefault(dimension_name(value, axis), sizes.get("", usual) if axis else 1)
    return tuple(shape)


def _plausible(value: Any, shape: tuple[int, ...], length: int) -> Any:
    dtype, name = _dtype_of(value), value.name.lower()
    if (
        "mask" in name
        or dtype.kind == "b"
        or (dtype.kind == "f" and np.prod(shape) <= _MOST_SETTINGS and len(shape) < 2)
    ):
        return np.ones(shape, dtype)
    if dtype.kind == "f":
        return _signal(name, shape).astype(dtype)
    if dtype == np.uint8:
        return np.asarray(np.clip(128 + 50 * _signal(name, shape), 0, 255), dtype)
    if "len" in name or "type" in name or len(shape) < 2:
        return np.full(shape, length if "len" in name else 0, dtype)
    return (1 + _SMALL_VOCABULARY * fill_array(name, shape, "uniform", "float32", 1, 0)).astype(dtype)


def _signal(name: str, shape: tuple[int, ...]) -> Array:
    """Neighbouring values are alike, as in a normalised photograph or recording."""
    first, scales = min(max(len(shape) - 1, 0), 2), (1, 4, 16, 64)
    total = np.zeros(shape)
    for scale in scales:
        coarse = fill_array(f"{name} {scale}", shape, "normal", "float32", 1, 0)
        total += coarse[
            np.ix_(*(np.arange(n) // (scale if axis >= first else 1) for axis, n in enumerate(shape)))
        ]
    return np.asarray(total / np.sqrt(len(scales)))
