"""The shapes in the body of an ONNX Loop, which may differ from pass to pass."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from sweep.cases.importers.onnx_graph import Graph, bodies_of, names_read_by, nodes_within

_MOST_PASSES = 32


def passes_of(loop: Any, outer: Graph, model: Any) -> list[Graph]:
    """Its body with the shapes of each pass. Where the passes cannot be counted, what changes is unknown."""
    count = (outer.value(loop.input[0]) or [_MOST_PASSES + 1])[0]
    (body,), passes = bodies_of(loop), []
    carried = [outer.shape(name) for name in loop.input[2:]]
    while True:
        passes.append(graph := _inferred(loop, carried, outer, model))
        after = [graph.shape(value.name) for value in body.output[1 : 1 + len(carried)]]
        if count > _MOST_PASSES:
            passes = [graph]
            after = [old if old == new else None for old, new in zip(carried, after, strict=True)]
        if after == carried or len(passes) >= count:
            return passes
        carried = after


def _inferred(loop: Any, carried: Sequence[list[int] | None], outer: Graph, model: Any) -> Graph:
    """The body becomes a model of its own, as ONNX infers no shapes for what a loop carries."""
    from onnx import checker, helper, shape_inference

    alone = helper.make_model(
        bodies_of(loop)[0], opset_imports=model.opset_import, ir_version=model.ir_version
    )
    body = alone.graph
    # An exporter may have written down the shapes of the first pass.
    for graph in (body, *(inner for node in nodes_within(*body.node) for inner in bodies_of(node))):
        graph.ClearField("value_info")
        for value in (*graph.output, *graph.input[2 if graph is body else 0 :]):
            if value.type.HasField("tensor_type"):
                value.type.tensor_type.ClearField("shape")
    for value, first, shape in zip(body.input[2:], loop.input[2:], carried, strict=False):
        if shape is not None:
            value.type.CopyFrom(
                helper.make_tensor_type_proto(outer.type_of(first).tensor_type.elem_type, shape)
            )
    own = {value.name for value in (*body.input, *body.initializer)}
    for name in {name for node in body.node for name in names_read_by(node)} - own:
        kind, shape, values = outer.type_of(name), outer.shape(name), outer.value(name)
        if (
            kind
            and shape is not None
            and values is not None
            and outer.dtype(name) in ("int64", "int32", "float")
        ):
            body.initializer.append(helper.make_tensor(name, kind.tensor_type.elem_type, shape, values))
        elif kind:
            body.input.append(helper.make_value_info(name, kind))
    # Without shapes its convolutions are skipped.
    with suppress(shape_inference.InferenceError, checker.ValidationError):
        body = shape_inference.infer_shapes(alone, data_prop=True).graph
    return Graph(body, outer)
