"""Opening an ONNX file, and learning the shapes in it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from math import prod
from pathlib import Path
from typing import Any

from sweep.cases.importers.imported import Imported, Skip
from sweep.cases.importers.onnx_layers import Graph, Layer, UnknownShape
from sweep.cases.importers.onnx_sample import run_once, sample_shapes
from sweep.model.errors import BadInput, quote, suggest

# Shape inference reads only small constants, and copies the whole model.
_LARGEST_CONSTANT = 1024
_EVERY_OTHER = ""

_KIND = "an ONNX model"
_BARE = "A layer with fused ops or automatic padding also gives its bare convolution, which has gradients."


def read_onnx(path: Path, dims: Sequence[str], sample: str | None, imported: Imported) -> None:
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
    imported.kinds[_KIND] = None
    inputs = [
        one.name
        for one in model.graph.input
        if all(one.name != other.name for other in model.graph.initializer)
    ]
    _drop_weights(onnx, model.graph)
    if sample:
        _take_shapes(model.graph, sample_shapes(sample, model.graph, inputs))
    still_open = _fix_dimensions(model.graph, sizes, imported)
    try:
        model = onnx.inliner.inline_local_functions(model) if model.functions else model
        model = onnx.shape_inference.infer_shapes(model, data_prop=True)
    except Exception as error:
        imported.remarks[f"Shape inference failed: {error}"] = None
    graph = Graph(model.graph)
    unknown = "shape inference does not reach its operands"
    if still_open:
        unknown = f"its shape is dynamic; fix it with {' '.join(f'--dim {name}=N' for name in still_open)}"
    elif any(graph.open_questions()):
        try:
            graph.learn(
                *run_once(path, {name: graph.shape(name) for name in inputs}, sample, *graph.open_questions())
            )
            source = sample or "a made-up input; --input FILE.npz gives your own"
            imported.remarks[f"To learn its shapes, the model was run once on {source}."] = None
        except Skip as failure:
            unknown += f", and {failure}"
    for number, layer in enumerate(_layers(graph), 1):
        place = f"node {quote(layer.node.name)}" if layer.node.name else f"convolution {number}"
        try:
            case, bare = layer.cases()
        except (Skip, ValueError, TypeError, IndexError, KeyError, ZeroDivisionError) as error:
            why = unknown if isinstance(error, UnknownShape) else error if isinstance(error, Skip) else None
            imported.add(_KIND, place, Skip(why or "its attributes do not fit its operands"))
            continue
        imported.add(_KIND, place, case, layer.name)
        imported.leave_out(layer.left_out)
        if bare and bare != case:
            imported.add_beside(bare, layer.name)
            imported.remarks[_BARE] = None


def _layers(graph: Graph) -> Iterator[Layer]:
    """Those in the bodies of If, Loop and Scan too."""
    for node in graph.nodes:
        if graph.is_a_convolution(node):
            yield Layer(graph, node)
        for body in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
            yield from _layers(Graph(body, graph))


def _take_shapes(graph: Any, shapes: Mapping[str, Sequence[int]]) -> None:
    for value in (one for one in graph.input if one.name in shapes):
        value.type.tensor_type.shape.ClearField("dim")
        for size in shapes[value.name]:
            value.type.tensor_type.shape.dim.add().dim_value = size
    for value in (*graph.value_info, *graph.output):
        value.type.tensor_type.ClearField("shape")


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
