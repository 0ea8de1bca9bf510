"""Opening an ONNX file, and learning the shapes in it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from math import prod
from pathlib import Path
from typing import Any

from sweep.cases.importers.imported import Imported, Skip
from sweep.cases.importers.onnx_functions import inlined
from sweep.cases.importers.onnx_graph import Graph, bodies_of, is_a_convolution, nodes_within
from sweep.cases.importers.onnx_layers import Layer, UnknownShape
from sweep.cases.importers.onnx_loops import passes_of
from sweep.cases.importers.onnx_sample import run_once, sample_shapes
from sweep.model.errors import BadInput, quote, suggest

# Shape inference reads only small constants, and copies the whole model.
_LARGEST_CONSTANT = 1024
_EVERY_OTHER = ""

_KIND = "an ONNX model"
_UNREACHED = (
    "its shape depends on the data, or on the pass of a loop; export the model with its loops unrolled and "
    "its branches taken, or run it under sweep.capture()"
)
_OTHER_OPSET = "its function needs another opset than the model has; export both with one opset"
_BARE = "A layer with fused ops or automatic padding also gives its bare convolution, which has gradients."


def read_onnx(
    path: Path, dims: Sequence[str], sample: str | None, imported: Imported, only_hidden: bool = False
) -> None:
    """`only_hidden` leaves out the convolutions whose operands a run of the model can show."""
    try:
        import onnx
    except ImportError:
        raise BadInput("reading an ONNX file needs the onnx package; `pip install onnx`") from None
    try:
        model = onnx.load_model(path, "protobuf", load_external_data=False)
        if not model.graph.node:
            raise ValueError("it has no graph")
        inputs = [
            one.name
            for one in model.graph.input
            if all(one.name != other.name for other in model.graph.initializer)
        ]
        _drop_weights(onnx, model.graph)
        model, unreached = inlined(model)
    except Exception as error:
        raise BadInput(f"it is no whole ONNX model ({error}); export it again") from None
    imported.kinds[_KIND] = None
    if sample:
        _take_shapes(model.graph, sample_shapes(sample, model.graph, inputs))
    still_open = _fix_dimensions(model.graph, dims, imported)
    try:
        model = onnx.shape_inference.infer_shapes(model, data_prop=True)
    except Exception as error:
        imported.remarks[f"Shape inference failed: {error}"] = None
    graph = Graph(model.graph)
    unknown = _UNREACHED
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
            unknown = f"shape inference does not reach its operands, and {failure}"
    outermost = {tuple(node.output) for node in graph.nodes} if only_hidden else set()
    for number, passes in enumerate(_layers(graph, model), 1):
        if not (tuple(passes[0].node.output) in outermost and passes[0].can_be_read):
            _add(passes, f"convolution {number}", unknown, imported)
    for node in unreached:
        imported.add(_KIND, f"node {quote(node.name or node.output[0])}", Skip(_OTHER_OPSET))


def _layers(graph: Graph, model: Any) -> Iterator[list[Layer]]:
    """Each convolution, also those in bodies, with a layer for each pass of the loops around it."""
    for node in graph.nodes:
        if is_a_convolution(node):
            yield [Layer(graph, node)]
        for body in bodies_of(node):
            if any(map(is_a_convolution, nodes_within(*body.node))):
                passes = passes_of(node, graph, model) if node.op_type == "Loop" else [Graph(body, graph)]
                for same_node in zip(*(_layers(one, model) for one in passes), strict=True):
                    yield [layer for layers in same_node for layer in layers]


def _add(passes: Sequence[Layer], place: str, unknown: str, imported: Imported) -> None:
    """It counts as skipped if any pass is."""
    first, cases, skips = passes[0], [], []
    for layer in passes:
        try:
            cases.append(layer.cases())
        except UnknownShape:
            skips.append(Skip(unknown))
        except Skip as skip:
            skips.append(skip)
        except (ValueError, TypeError, IndexError, KeyError, ZeroDivisionError):
            skips.append(Skip("its attributes do not fit its operands"))
    place = f"node {quote(first.node.name)}" if first.node.name else place
    imported.add(_KIND, place, skips[0] if skips else cases[0][0], first.name)
    imported.leave_out(first.left_out if cases else ())
    for case, bare in cases:
        imported.add_beside(case, first.name)
        if bare and bare != case:
            imported.add_beside(bare, first.name)
            imported.remarks[_BARE] = None


def _inner_values(graph: Any) -> Iterator[Any]:
    """All that it declares but its inputs."""
    yield from (*graph.value_info, *graph.output)
    for body in (body for node in nodes_within(*graph.node) for body in bodies_of(node)):
        yield from (*body.input, *body.value_info, *body.output)


def _take_shapes(graph: Any, shapes: Mapping[str, Sequence[int]]) -> None:
    for value in (one for one in graph.input if one.name in shapes):
        value.type.tensor_type.shape.ClearField("dim")
        for size in shapes[value.name]:
            value.type.tensor_type.shape.dim.add().dim_value = size
    for value in _inner_values(graph):
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.ClearField("shape")


def read_dims(dims: Sequence[str], names: Sequence[str]) -> dict[str, int]:
    """The size of every other dimension has the empty name."""
    sizes = {}
    for text in dims:
        name, _, size = (part.strip() for part in text.rpartition("="))
        if not re.fullmatch("[1-9][0-9]{0,8}", size):
            raise BadInput(f"--dim {quote(text)}: write NAME=N, or N for every other dynamic dimension")
        if name not in (*names, _EVERY_OTHER):
            cure = (
                suggest(name, list(dict.fromkeys(names))) if names else "leave it out, as the model has none"
            )
            raise BadInput(f"--dim: the model has no dynamic dimension {quote(name)}; {cure}")
        sizes[name] = int(size)
    return sizes


def is_dynamic(dim: Any) -> bool:
    return not dim.HasField("dim_value") or dim.dim_value < 0


def dimension_name(value: Any, axis: int) -> str:
    """One with no name goes by its input and axis."""
    return str(value.type.tensor_type.shape.dim[axis].dim_param or f"{value.name}:{axis}")


def _drop_weights(onnx: Any, graph: Any) -> None:
    """They become inputs, which have a shape and no values."""
    inputs = {one.name for one in graph.input}
    for place, tensor in reversed(list(enumerate(graph.initializer))):
        if prod(tensor.dims) > _LARGEST_CONSTANT or tensor.data_location == tensor.EXTERNAL:
            if tensor.name not in inputs:
                graph.input.append(
                    onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
                )
            del graph.initializer[place]


def _fix_dimensions(graph: Any, dims: Sequence[str], imported: Imported) -> list[str]:
    """Returns the names of those that stay dynamic."""
    dynamic = [
        (dimension_name(value, axis), axis, dim)
        for value in graph.input
        for axis, dim in enumerate(value.type.tensor_type.shape.dim)
        if is_dynamic(dim)
    ]
    names = list(dict.fromkeys(name for name, _, _ in dynamic))
    sizes = read_dims(dims, names)
    # A model whose inputs were made dynamic after its export still holds the old shapes of all else.
    if dynamic:
        for value in _inner_values(graph):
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
