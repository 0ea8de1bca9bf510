"""An ONNX file as the subject of a comparison. ONNX Runtime, with no optimisation, gives its reference."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sweep.cases.importers.imported import Skip
from sweep.cases.importers.onnx_functions import inlined
from sweep.cases.importers.onnx_graph import (
    OPERANDS,
    QUANTIZE,
    Graph,
    attributes_of,
    input_of,
    is_a_convolution,
    names_read_by,
    nodes_within,
)
from sweep.cases.importers.onnx_layers import Layer
from sweep.devices.base import Device
from sweep.model.errors import BadInput, quote
from sweep.model.layers import save_layer
from sweep.model.text import counted, one_line, shorten
from sweep.networks.onnx_inputs import given_inputs, made_up_inputs, open_inputs
from sweep.networks.onnx_operands import RealLayer
from sweep.networks.subject import OutOfReach, Place, Subject, Tensors, Traced

# One run of the model hands over at most this many elements, or the operands of one layer.
_MOST_ELEMENTS = 2**26
_SUMS = ("Conv", "ConvTranspose", "FusedConv", "Gemm", "MatMul")
_QUANTIZERS = (QUANTIZE, f"Dynamic{QUANTIZE}")
_FLOATS = {"float": "float32", "float16": "float16", "double": "float64"}
_RANDOM = ("RandomNormal", "RandomUniform", "RandomNormalLike", "RandomUniformLike")


@dataclass(frozen=True)
class OnnxFile(Subject):
    tracer = "onnxruntime"
    path: Path
    sample: str | None
    dims: Sequence[str]

    @property
    def inputs(self) -> Path:
        return self.folder / "inputs.npz"

    @property
    def _copy(self) -> Path:
        """Its weights lie in a file beside it, so that a variant of the graph costs no memory."""
        return self.folder / "model.onnx"

    @property
    def _without_chance(self) -> Path:
        """It is there only if the model draws random numbers."""
        return self.folder / "without_chance.onnx"

    def trace(self, device: Device) -> Traced:
        traced = Traced(reference_words="unoptimised ONNX Runtime")
        self._prepare(traced)
        model = self._load()
        graph, layers = Graph(model.graph), []
        for node in model.graph.node:
            traced.places.append(Place(f"{quote(node.output[0])}, the result of {node.op_type}"))
            if Layer(graph, node).can_be_read:
                layers.append(RealLayer(graph, node))
                traced.places[-1] = traced.places[-1]._replace(layer=layers[-1].layer.name)
        every = list(nodes_within(*model.graph.node, *(node for one in model.functions for node in one.node)))
        traced.has_hidden_layers = sum(map(is_a_convolution, every)) > len(layers)
        traced.dtypes = {_FLOATS.get(graph.dtype(one.output[0]), "float32") for one in model.graph.node}
        traced.dtypes |= {"int8" for one in every if QUANTIZE in one.op_type or one.op_type == "QLinearConv"}
        self._save_layers(layers, traced)
        return traced

    def _prepare(self, traced: Traced) -> None:
        import onnx

        model = onnx.load_model(self.path, "protobuf", load_external_data=False)
        given = given_inputs(model.graph, self.sample)
        missing = {one.name for one in open_inputs(model.graph)} - given.keys()
        if any(
            input_of(one, OPERANDS[one.op_type][1]) in missing
            for one in model.graph.node
            if one.op_type in OPERANDS
        ):
            raise OutOfReach("its weights are inputs, which --input does not give")
        made_up = made_up_inputs(model.graph, given, self.dims)
        np.savez(self.inputs, **{one.name: (given | made_up)[one.name] for one in open_inputs(model.graph)})  # type: ignore[arg-type]
        if made_up:
            shapes = ", ".join(f"{name} {list(one.shape)}" for name, one in made_up.items())
            traced.input_words = "a made-up input"
            cure = f"{self.sample} lacks them" if self.sample else "--input FILE.npz gives your own"
            traced.notes.append(f"It made up {shorten(shapes, 200)}; {cure}.")
        try:
            onnx.load_external_data_for_model(model, str(self.path.parent))
        except (OSError, ValueError, onnx.checker.ValidationError):
            raise OutOfReach("the files of its weights are not beside it") from None
        model = inlined(model)[0]
        count = _put_means_for_chance(model.graph)
        # onnx refuses a name that a file in the working directory has.
        onnx.save_model(model, self._copy, save_as_external_data=True, location=f"{self.folder.name}.data")
        if count:
            onnx.save_model(model, self._without_chance)
            traced.notes.append(
                f"On every device, the mean stood in for the values of {counted(count, 'random op')}."
            )

    def _load(self) -> Any:
        import onnx

        return onnx.shape_inference.infer_shapes(onnx.load_model(self._copy, load_external_data=False))

    def _save_layers(self, layers: Sequence[RealLayer], traced: Traced) -> None:
        self.layers.mkdir()
        names = list(dict.fromkeys(name for one in layers for name in one.needs.values()))
        sizes, in_float, number = self._values("Size", names), 0, 0
        for some in _in_groups(layers, {name: int(size) for name, size in sizes.items()}):
            values = self._values("Identity", [name for one in some for name in one.needs.values()])
            for one in some:
                try:
                    case, operands = one.case_and_operands(values)
                except Skip as skip:
                    raise OutOfReach(f"layer {quote(one.layer.name)} is no case: {skip}") from None
                in_float += one.is_stored_in_integers and not case.is_quantized
                save_layer(self.layers / f"{(number := number + 1):06}.npz", case, operands, one.layer.name)
        if in_float:
            traced.notes.append(
                f"In {counted(in_float, 'quantized layer')} the result or a zero point does not fit an int8 "
                "case, so the real values were convolved in float32."
            )

    def _values(self, op: str, names: Sequence[str]) -> Tensors:
        """The result of this op on each of these values."""
        from onnx import helper

        model, names = self._load(), list(dict.fromkeys(names))
        model.graph.node.extend(helper.make_node(op, [name], [f"{op} of {name}"]) for name in names)
        model.graph.output.extend(helper.make_empty_tensor_value_info(f"{op} of {name}") for name in names)
        results = self._unoptimised(model, self._feed())
        return {name: results[f"{op} of {name}"] for name in names}

    def _feed(self) -> Tensors:
        with np.load(self.inputs) as file:
            return dict(file)

    def _variant(self, model: Any) -> str:
        (path := self.folder / "variant.onnx").write_bytes(model.SerializeToString())
        return str(path)

    def _unoptimised(self, model: Any, feed: Tensors) -> Tensors:
        import onnxruntime as ort

        options = ort.SessionOptions()
        options.graph_optimization_level, options.log_severity_level = (
            ort.GraphOptimizationLevel.ORT_DISABLE_ALL,
            4,
        )
        options.enable_cpu_mem_arena = False
        ort.set_seed(0)
        try:
            session = ort.InferenceSession(self._variant(model), options, ["CPUExecutionProvider"])
        except Exception as error:
            raise OutOfReach(f"ONNX Runtime cannot load it ({shorten(one_line(str(error)), 200)})") from None
        try:
            results = session.run(None, feed)
        except Exception as error:
            shapes = ", ".join(f"{name} {list(one.shape)}" for name, one in feed.items())
            raise BadInput(
                f"it does not run on {shapes} ({shorten(one_line(str(error)), 300)}); "
                "give inputs that it takes with --input FILE.npz, or their sizes with --dim"
            ) from None
        return _named(model, results)

    def reference(self, device: Device, noise: float = 0, stop: int | None = None) -> Tensors:
        model, feed, random = _up_to(self._load(), stop), self._feed(), np.random.default_rng(0)
        if noise:
            _add_noise(model.graph, noise)
            floats = {name: one for name, one in feed.items() if one.dtype.kind == "f" and one.ndim > 1}
            feed |= {
                n: (one * random.normal(1, noise, one.shape)).astype(one.dtype) for n, one in floats.items()
            }
        return self._unoptimised(model, feed)

    def run(self, device: Device, stop: int | None = None) -> Tensors | None:
        import onnx

        if not hasattr(device, "run_onnx"):
            return None
        model = _up_to(
            self._load() if stop is not None else onnx.load_model(self._copy, load_external_data=False), stop
        )
        whole = self._without_chance if self._without_chance.exists() else self.path
        path = str(whole) if stop is None else self._variant(model)
        return _named(model, device.run_onnx(path, self._feed(), [one.name for one in model.graph.output]))


def _named(model: Any, results: Sequence[Any]) -> Tensors:
    pairs = zip(model.graph.output, results, strict=True)
    return {
        value.name: one for value, one in pairs if isinstance(one, np.ndarray) and one.dtype.kind in "fiub"
    }


def _in_groups(layers: Sequence[RealLayer], sizes: dict[str, int]) -> Iterator[list[RealLayer]]:
    group, total = list[RealLayer](), 0
    for layer in layers:
        own = sum(sizes[name] for name in layer.needs.values())
        if group and total + own > _MOST_ELEMENTS:
            yield group
            group, total = [], 0
        group, total = [*group, layer], total + own
    yield from [group] if group else []


def _put_means_for_chance(graph: Any) -> int:
    """Each library draws other numbers, which would hide every difference. Returns the count of such ops."""
    from onnx import helper

    nodes, random = [], [node for node in graph.node if node.op_type in _RANDOM]
    for node in graph.node if random else ():
        if node.op_type not in _RANDOM:
            nodes.append(node)
            continue
        given, shape = attributes_of(node), f"shape of {node.output[0]}"
        mean = (
            given.get("mean", 0)
            if "Normal" in node.op_type
            else (given.get("low", 0) + given.get("high", 1)) / 2
        )
        if node.input:
            nodes.append(helper.make_node("Shape", node.input, [shape]))
        else:
            nodes.append(helper.make_node("Constant", [], [shape], value_ints=given["shape"]))
        value = helper.make_tensor("", given.get("dtype", helper.TensorProto.FLOAT), [1], [mean])
        nodes.append(helper.make_node("ConstantOfShape", [shape], node.output, value=value))
    if random:
        _replace_nodes(graph, nodes)
    return len(random)


def _replace_nodes(graph: Any, nodes: Sequence[Any]) -> None:
    copies = type(graph)(node=nodes).node
    graph.ClearField("node")
    graph.node.extend(copies)


def _add_noise(graph: Any, noise: float) -> None:
    """Each sum of products, and each value that is quantized, is multiplied by random numbers near 1."""
    from onnx import TensorProto, helper

    known, nodes = Graph(graph), []
    for node in graph.node:
        nodes.append(node)
        is_rounded = node.op_type in _SUMS or any(
            one.op_type in _QUANTIZERS for one in known.users(node.output[0])
        )
        if is_rounded and known.dtype(name := node.output[0]) in _FLOATS:
            node.output[0], kind = f"exact {name}", known.type_of(name).tensor_type.elem_type
            near_one = {"mean": 1.0, "scale": noise, "dtype": TensorProto.FLOAT}
            nodes += [
                helper.make_node("RandomNormalLike", node.output[:1], [f"noise {name}"], **near_one),
                helper.make_node("Cast", [f"noise {name}"], [f"gain {name}"], to=kind),
                helper.make_node("Mul", [node.output[0], f"gain {name}"], [name]),
            ]
    _replace_nodes(graph, nodes)


def _up_to(model: Any, stop: int | None) -> Any:
    """The model as far as one node. Its outputs are the tensors that vary and are still needed."""
    from onnx import helper

    if stop is None:
        return model
    graph, known = model.graph, Graph(model.graph)
    kept, varying = graph.node[: stop + 1], {one.name for one in open_inputs(graph)}
    for node in kept:
        varying.update(node.output if varying.intersection(names_read_by(node)) else ())
    needed = known.outputs.union(*map(names_read_by, graph.node[stop + 1 :]))
    live = [
        name
        for node in kept
        for name in node.output
        if name in varying and name in needed and known.type_of(name)
    ]
    outputs = [helper.make_value_info(name, known.type_of(name)) for name in live]
    _replace_nodes(graph, kept)
    graph.ClearField("output")
    graph.output.extend(outputs)
    return model
