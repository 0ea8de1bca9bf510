"""OpenVINO: its convolution ops, and their `backprop_data` kin for the transposed op and `grad_input`."""

import importlib.util
import os
import re
from dataclasses import replace
from typing import Any

import numpy as np

from sweep.devices.base import PROFILE, SHAPES, Absent, Option
from sweep.devices.call import Array, Call, other_feeds, remainders
from sweep.devices.compilers import INT8, NO_TELEMETRY, WEIGHTS, Shipped
from sweep.devices.compilers.onnx_graph import ONNX_FEATURES, OnnxGraph, onnx_limit
from sweep.devices.isa import ISA
from sweep.model.job import DeviceInfo, NoResult, undeclared


def as_ov_tensor(array: Array) -> Any:
    import openvino as ov

    kind = ov.Type.bf16 if array.dtype == np.uint16 else ov.Type(array.dtype)
    return ov.Tensor(array, list(array.shape), kind) if array.size else ov.Tensor(kind, array.shape)


def has_bfloat16_kernels() -> bool:
    """OpenVINO does not notice that this switch takes them away."""
    return os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper() not in ("SSE41", "AVX", "AVX2", "AVX2_VNNI")


def run_on_openvino(
    calls: list[Call],
    target: str,
    weights: str,
    int8: str = "qdq",
    profile: str = "off",
    precision: str = "pinned",
    shapes: str = "static",
) -> list[Array]:
    import openvino as ov

    core = ov.Core()
    if calls[0].is_a_graph:
        # As its users bring such a graph, so that its ONNX front end is checked too.
        graph = OnnxGraph(weights, int8, shapes)
        for call in calls:
            graph.add(call)
        model, feed = core.read_model(graph.model().SerializeToString()), graph.feed
    else:
        model, feed = from_its_own_ops(calls, weights, shapes)
    # It takes the narrowest type that the hardware is quick at, unless the hint names one that it has.
    has = {
        "float16": "FP16" in core.get_property(target.upper(), "OPTIMIZATION_CAPABILITIES"),
        "bfloat16": has_bfloat16_kernels(),
    }
    hint = {"float16": "f16", "bfloat16": "bf16"}[calls[0].dtype] if has.get(calls[0].dtype) else "f32"
    is_left_to_it = precision == "default" and calls[0].dtype == "float32"
    pinned = {} if is_left_to_it else {"INFERENCE_PRECISION_HINT": hint}
    compiled = core.compile_model(model, target.upper(), {**pinned, "CACHE_DIR": ""})
    request = compiled.create_infer_request()
    earlier = other_feeds(calls, [f"x{n}" for n in range(len(calls))], feed) if shapes == "dynamic" else []
    for one in [*earlier, feed]:
        request.infer({name: as_ov_tensor(array) for name, array in one.items()})
    if calls[0].is_a_graph or profile == "on":
        note_kernels(calls, compiled.get_runtime_model())
    return [
        np.array(one.data.view(np.uint16) if one.element_type == ov.Type.bf16 else one.data)
        for one in request.output_tensors
    ]


def note_kernels(calls: list[Call], runtime_model: Any) -> None:
    for node in runtime_model.get_ops():
        if "onvolution" in (layer := node.get_rt_info())["layerType"].astype(str):
            while node.inputs():  # up to the input, which is named x and the call's number
                node = node.input_value(0).get_node()
            if number := re.fullmatch("x([0-9]+)", node.get_friendly_name()):
                calls[int(number[1])].kernel = layer["primitiveType"].astype(str)
    for call in calls:
        if call.is_quantized and not (call.kernel or "").lower().endswith(("i8", "u8")):
            call.not_in_int8 = "OpenVINO ran it in float"


def from_its_own_ops(calls: list[Call], weights: str, shapes: str) -> tuple[Any, dict[str, Array]]:
    """The model and its inputs."""
    import openvino as ov
    from openvino import opset13 as ops

    parameters, feed, results = [], {}, []

    def node(name: str, array: Array) -> Any:
        tensor, is_data = as_ov_tensor(array), name.startswith("x")
        if weights == "constant" and not is_data:
            return ov.op.Constant(tensor)
        shape = [
            -1 if is_data and shapes == "dynamic" and axis != 1 else n for axis, n in enumerate(array.shape)
        ]
        parameters.append(ops.parameter(shape, tensor.element_type, name))
        parameters[-1].output(0).set_names({name})
        feed[name] = array
        return parameters[-1]

    for number, call in enumerate(calls):
        w, grouped, forward = call.operands["w"], call.groups > 1, call.tensor == "output"
        data = node(f"x{number}", call.operands["x" if forward else "gy"])
        filters = node(f"w{number}", w.reshape(call.groups, -1, *w.shape[1:]) if grouped else w)
        geometry = {"pads_begin": call.before, "pads_end": call.after, "dilations": call.dilation}
        if call.transposed or not forward:
            op = ops.group_convolution_backprop_data if grouped else ops.convolution_backprop_data
            geometry["output_padding"] = call.output_padding if forward else tuple(remainders(call))
        else:
            op = ops.group_convolution if grouped else ops.convolution
        y = op(data, filters, strides=list(call.stride), **{key: list(geometry[key]) for key in geometry})
        if forward and "b" in call.operands:
            y = ops.add(y, node(f"b{number}", call.operands["b"].reshape(1, -1, *[1] * (w.ndim - 2))))
        results.append(ops.result(y))
    return ov.Model(results, parameters), feed


class OpenVino(Shipped):
    options = (
        Option("target", ("cpu", "gpu", "npu"), "or another of its devices, such as gpu.1", names=True),
        Option("precision", ("pinned", "default"), "default lets it narrow float32; `imprecise` then passes"),
        WEIGHTS,
        INT8,
        SHAPES,
        ISA,
        PROFILE,
    )
    isa_library = "onednn"
    packages = {"openvino": "openvino"}
    oldest = {"openvino": "2025.0"}
    environment = NO_TELEMETRY
    compute = run_on_openvino
    pack_size = 32
    # Its ONNX front end does not read a Pad that wraps.
    case_features = ONNX_FEATURES - {"circular"}

    as_deployed, how_to_pin = "precision=default", 'compile with {"INFERENCE_PRECISION_HINT": "f32"}'

    def start(self) -> DeviceInfo:
        from openvino import Core

        info = super().start()
        hint = (
            Core().get_property(self.settings["target"].upper(), "INFERENCE_PRECISION_HINT").get_type_name()
        )
        narrow = {"bf16": "bfloat16", "f16": "float16"}.get(hint, "") if self._has_its_default_kernels else ""
        return replace(info, narrow_default=narrow, narrow_float32=bool(narrow) and not self._precision)

    @property
    def _has_its_default_kernels(self) -> bool:
        return self.settings["target"] != "cpu" or has_bfloat16_kernels()

    @property
    def _precision(self) -> dict[str, str]:
        is_default = self.settings["precision"] == "default" and self._has_its_default_kernels
        return {} if is_default else {"INFERENCE_PRECISION_HINT": "f32"}

    def run_onnx(self, path: str, feed: dict[str, Array], outputs: list[str]) -> list[Array]:
        from openvino import Core

        compiled = Core().compile_model(path, self.settings["target"].upper(), self._precision)
        results = compiled({one: feed[name] for one in compiled.inputs for name in one.names & feed.keys()})
        return list(results.to_tuple())

    def hardware(self) -> tuple[str, str]:
        from openvino import Core

        core, name = Core(), self.settings["target"].upper()
        if not {name, f"{name}.0"} & set(core.available_devices):
            present = ", ".join(core.available_devices).lower()
            raise Absent(f"OpenVINO finds no {name}; install its driver, or use a target of {present}")
        return name.lower().partition(".")[0], core.get_property(name, "FULL_DEVICE_NAME").strip()

    def describe(self, error: Exception) -> str:
        """Its first lines only say where the error was passed on."""
        lines = [
            line for line in str(error).splitlines() if line.strip() and not line.startswith("Exception from")
        ]
        return f"{type(error).__name__}: {lines[0]}\n{error}" if lines else super().describe(error)

    def has_gradient(self, call: Call) -> bool:
        """It is made for inference, but its transposed op is also the plain op's input gradient."""
        return call.tensor == "grad_input" and not (call.transposed or call.is_a_graph)

    def limit(self, call: Call) -> str | NoResult | None:
        if call.dtype == "float64":
            return "OpenVINO has no float64 arithmetic"
        if call.is_a_graph and not importlib.util.find_spec("onnx"):
            return undeclared("this case reaches OpenVINO as ONNX", "`pip install onnx`")
        return onnx_limit(call, self.settings["int8"])
