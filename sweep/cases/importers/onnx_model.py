"""The Conv and ConvTranspose nodes of an ONNX file."""

import re
from collections.abc import Iterator, Mapping, Sequence
from math import prod
from pathlib import Path
from typing import Any

from sweep.cases.importers.imported import Imported, Skip, case_with_output, dtype_named, reach_of
from sweep.model.case import Case
from sweep.model.errors import BadInput, quote, suggest

# Shape inference reads only small constants, and copies the whole model.
_LARGEST_CONSTANT = 1024
_EVERY_OTHER = ""

# The element type and the shape, in which None is unknown.
Typed = dict[str, tuple[int, list[int | None] | None]]


def read_onnx(path: Path, dims: Sequence[str], imported: Imported) -> None:
    try:
        import onnx
        import onnx.inliner
    except ImportError:
        raise BadInput("reading an ONNX file needs the onnx package; `pip install onnx`") from None
    sizes = _read_dims(dims)
    try:
        model = onnx.load_model(path, "protobuf", load_external_data=False)
        if not model.graph.node:
            raise ValueError("it has no graph")
    except Exception as error:
        raise BadInput(f"it is no whole ONNX model ({error}); export it again") from None
    imported.kinds["an ONNX model"] = None
    _drop_weights(onnx, model.graph)
    still_open = _fix_dimensions(model.graph, sizes, imported)
    try:
        model = onnx.inliner.inline_local_functions(model) if model.functions else model
        model = onnx.shape_inference.infer_shapes(model, data_prop=True)
    except Exception as error:
        imported.remarks[f"Shape inference failed: {error}"] = None
    unknown = "shape inference does not reach its operands"
    if still_open:
        unknown = f"its shape is dynamic; fix it with {' '.join(f'--dim {name}=N' for name in still_open)}"
    for number, (node, types) in enumerate(_nodes(model.graph, {}), 1):
        if "Conv" in node.op_type and "Convert" not in node.op_type:
            try:
                found: Case | Skip = _case(onnx, node, types, unknown)
            except Skip as skip:
                found = skip
            except (ValueError, TypeError, IndexError, ZeroDivisionError):
                found = Skip("its attributes do not fit its operands")
            imported.add("an ONNX model", f"node {quote(node.name) if node.name else number}", found)


def _read_dims(dims: Sequence[str]) -> dict[str, int]:
    sizes = {}
    for text in dims:
        name, _, size = (part.strip() for part in text.rpartition("="))
        if not re.fullmatch("[1-9][0-9]{0,8}", size):
            raise BadInput(f"--dim {quote(text)}: write NAME=N, or N for every other dynamic dimension")
        sizes[name] = int(size)
    return sizes


def _drop_weights(onnx: Any, graph: Any) -> None:
    """They become inputs, which have a shape and no values."""
    for place, tensor in reversed(list(enumerate(graph.initializer))):
        if prod(tensor.dims) > _LARGEST_CONSTANT or tensor.data_location == tensor.EXTERNAL:
            if all(one.name != tensor.name for one in graph.input):
                graph.input.append(
                    onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
                )
            del graph.initializer[place]


def _fix_dimensions(graph: Any, sizes: Mapping[str, int], imported: Imported) -> list[str]:
    """Returns the names of those that stay dynamic. One with no name goes by its input and axis."""
    dynamic = [
        (dim.dim_param or f"{value.name}:{axis}", axis, dim)
        for value in graph.input
        for axis, dim in enumerate(value.type.tensor_type.shape.dim)
        if not dim.HasField("dim_value") or dim.dim_value < 0
    ]
    names = list(dict.fromkeys(name for name, _, _ in dynamic))
    for name in sizes.keys() - {*names, _EVERY_OTHER}:
        cure = suggest(name, names) if names else "leave it out, as the model has none"
        raise BadInput(f"--dim: the model has no dynamic dimension {quote(name)}; {cure}")
    # A model whose inputs were made dynamic after its export still holds the old shapes of all else.
    for value in (*graph.value_info, *graph.output) if dynamic else ():
        kind = value.type.tensor_type
        if kind.HasField("shape") and not any(dim.dim_param for dim in kind.shape.dim):
            kind.ClearField("shape")
    chosen = dict(sizes)
    for name, axis, _ in dynamic:
        if name not in chosen and axis == 0:
            chosen[name] = 1
            imported.remarks[f"The dynamic batch was taken as 1; --dim {name}=N sets it."] = None
    for name, _, dim in dynamic:
        if size := chosen.get(name, chosen.get(_EVERY_OTHER)):
            dim.dim_value = size
    return [] if _EVERY_OTHER in chosen else [name for name in names if name not in chosen]


def _nodes(graph: Any, outer: Typed) -> Iterator[tuple[Any, Typed]]:
    """Those in the bodies of If, Loop and Scan too."""
    types = dict(outer)
    for value in (*graph.value_info, *graph.output, *graph.input):
        kind = value.type.tensor_type
        shape = [
            dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None
            for dim in kind.shape.dim
        ]
        types[value.name] = kind.elem_type, shape if kind.HasField("shape") else None
    types |= {tensor.name: (tensor.data_type, list(tensor.dims)) for tensor in graph.initializer}
    for node in graph.node:
        yield node, types
        for body in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
            yield from _nodes(body, types)


def _case(onnx: Any, node: Any, types: Typed, unknown: str) -> Case:
    if node.op_type not in ("Conv", "ConvTranspose") or node.domain not in ("", "ai.onnx"):
        raise Skip(f"{quote(node.op_type)} is not a plain floating-point convolution")
    (kind, x), (_, w) = (types.get(name, (0, None)) for name in node.input[:2])
    if x is None or w is None or None in x or None in w:
        raise Skip(unknown)
    given = {one.name: onnx.helper.get_attribute_value(one) for one in node.attribute}
    batch, channels, *size = (n or 0 for n in x)
    first, second, *kernel = (n or 0 for n in w)
    rank, groups, transposed = len(size), given.get("group", 1), node.op_type == "ConvTranspose"
    if channels != (first if transposed else second * groups):
        raise ValueError
    stride, dilation = (tuple(given.get(name) or [1] * rank) for name in ("strides", "dilations"))
    axes = zip(size, reach_of(kernel, dilation), stride, strict=True)
    before, output = zip(
        *(_axis(given, place, rank, transposed, *axis) for place, axis in enumerate(axes)), strict=True
    )
    return case_with_output(
        transposed,
        before,
        output,
        batch=batch,
        in_channels=channels,
        out_channels=second * groups if transposed else first,
        size=tuple(size),
        kernel=tuple(kernel),
        stride=stride,
        dilation=dilation,
        groups=groups,
        bias=any(node.input[2:]),
        dtype=dtype_named(onnx.TensorProto.DataType.Name(kind).lower()),
    )


def _axis(
    given: Mapping[str, Any], place: int, rank: int, transposed: bool, size: int, reach: int, stride: int
) -> tuple[int, int]:
    """The leading padding and the output size."""
    mode, pads = given.get("auto_pad") or b"NOTSET", given.get("pads") or [0] * 2 * rank
    before, after = (pads[place], pads[place + rank]) if mode == b"NOTSET" else (0, 0)
    same = mode in (b"SAME_UPPER", b"SAME_LOWER")
    if transposed:
        span = (size - 1) * stride + reach + (given.get("output_padding") or [0] * rank)[place]
        if not same and not given.get("output_shape"):
            return before, span - before - after
        output = given["output_shape"][place - rank] if given.get("output_shape") else size * stride
        if output > span and not given.get("output_shape"):
            raise Skip("its auto_pad asks for negative padding, on which runtimes disagree")
        total = max(span - output, 0)
    elif same:
        output = -(-size // stride)
        total = max((output - 1) * stride + reach - size, 0)
    else:
        return before, (size + before + after - reach) // stride + 1
    return total // 2 if mode == b"SAME_UPPER" else total - total // 2, output
