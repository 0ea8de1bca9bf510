"""The keys that follow from a table's cells of whole tensor shapes, whose order of axes is not written."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from sweep.model.errors import BadInput
from sweep.model.kinds import AXES, Shape, join_axes

# An image has no more channels than this.
_FEW_CHANNELS = 4


def is_a_whole_shape(key: str, values: Mapping[str, Any], heading: str) -> bool:
    """Whether a cell for `size` or `kernel` holds the channels too, as 224x224x3 does in a paper's table."""
    numbers, rank = values.get(key, ()), _rank(values)
    if len(numbers) != 3 or heading == "size":
        return len(numbers) > 3
    if key == "kernel":
        return values.get("rank") == 1
    if rank:
        return rank < 3
    return "in_channels" not in values or values["in_channels"] in (numbers[0], numbers[-1])


def _rank(values: Mapping[str, Any]) -> int | None:
    """As far as the op or the kernel tells it."""
    if "rank" in values:
        return int(values["rank"])
    if "weight_shape" in values:
        return len(values["weight_shape"]) - 2
    axes = len(values.get("kernel", ())) or sum(f"kernel_{axis}" in values for axis in AXES)
    return axes if axes > 1 else None


def keys_of_shapes(values: Mapping[str, Any], input_heading: str) -> dict[str, Any]:
    """Reads `input_shape` and `weight_shape` in the one order that agrees with the row's other values."""
    inputs = list(_inputs(values)) if "input_shape" in values else [(None, {})]
    if "weight_shape" in values:
        readings = [
            own | weight for is_last, own in inputs for weight in _weights({**values, **own}, is_last)
        ]
        fitting = [
            one for one in readings if all(values.get(key, n) == n for key, n in one.items() if key != "size")
        ]
        if not fitting:
            cure = "add the column groups if it has some, or correct the shapes"
            raise BadInput(f"the weight's shape does not fit the channels; {cure}")
        if any(one != fitting[0] for one in fitting):
            cure = "add the columns in_channels and out_channels, or give the kernel alone, as in 3x3"
            raise BadInput(f"the weight's axes may be in PyTorch's order or in another; {cure}")
        return fitting[0]
    (_, first), (_, last) = inputs
    if "in_channels" in values:
        return last if first["in_channels"] != values["in_channels"] == last["in_channels"] else first
    # PyTorch's shapes have their channels first in any layout, and Keras's follow the layout.
    may_be_last = (
        values.get("input_layout") == "channels_last"
        or len(set(last["size"])) == 1
        or (last["in_channels"] <= _FEW_CHANNELS < min(last["size"]) and len(set(first["size"])) > 1)
        or re.search(r"w\W*x?\W*c", input_heading.lower())
    )
    if first != last and may_be_last:
        raise BadInput("its channels may come first or last; add a column in_channels")
    return first


def _inputs(values: Mapping[str, Any]) -> Iterator[tuple[bool | None, dict[str, Any]]]:
    """The readings of the shape with the channels first, and then last."""
    shape: Shape = values["input_shape"]
    rank = _rank(values) or (len(shape) - 2 if len(shape) > 3 else None)
    if not rank or len(shape) not in (rank + 1, rank + 2) or len(shape) < 3:
        cure = "write (N, C, H, W), or add a column op, or use batch, in_channels and size"
        raise BadInput(f"{join_axes(shape)} is ambiguous; {cure}")
    batch = {"batch": shape[0]} if len(shape) == rank + 2 else {}
    rest = shape[-rank - 1 :]
    yield False, batch | {"in_channels": rest[0], "size": rest[1:]}
    yield True, batch | {"in_channels": rest[-1], "size": rest[:-1]}


def _weights(values: Mapping[str, Any], has_channels_last: bool | None) -> Iterator[dict[str, Any]]:
    """The readings in PyTorch's order, and for a channels-last input in TensorFlow's and TFLite's."""
    w: Shape = values["weight_shape"]
    orders = [] if has_channels_last else [(w[0], w[1], w[2:])]
    # Without an op, three numbers in another order may as well be a depthwise layer's 3x3x32.
    if has_channels_last is not False and (len(w) > 3 or "rank" in values):
        orders += [(w[-1], w[-2], w[:-2]), (w[0], w[-1], w[1:-1])]
    for whole, per_group, kernel in orders:
        groups = values.get("groups", values.get("in_channels", whole) if values.get("depthwise") else 1)
        channels = (whole, per_group * groups) if values.get("transposed") else (per_group * groups, whole)
        if values.get("in_channels", channels[0]) == channels[0]:
            yield {
                "in_channels": channels[0],
                "out_channels": channels[1],
                "kernel": kernel,
                "rank": len(kernel),
            }


def channels_of_output(shape: Shape, size: Shape) -> int | None:
    """Returns None if the shape is only a size."""
    if len(shape) <= len(size):
        return None
    return shape[-len(size) - 1] if shape[-len(size) :] == size else shape[-1]
