"""OpenVINO: its convolution ops, and their `backprop_data` kin for the transposed op and `grad_input`."""

from typing import Any

import numpy as np

from sweep.devices.base import Option, Unavailable
from sweep.devices.call import Array, Call, remainders
from sweep.devices.compilers import NO_TELEMETRY, WEIGHTS, Shipped


def run_on_openvino(calls: list[Call], target: str, weights: str) -> list[Array]:
    import openvino as ov
    from openvino import opset13 as ops

    kind = {"float32": ov.Type.f32, "float16": ov.Type.f16, "bfloat16": ov.Type.bf16}[calls[0].dtype]
    parameters, feed, results = [], [], []

    def node(array: Array, constant: bool = False) -> Any:
        tensor = ov.Tensor(array, list(array.shape), kind) if array.size else ov.Tensor(kind, array.shape)
        if constant:
            return ov.op.Constant(tensor)
        parameters.append(ops.parameter(array.shape, kind))
        feed.append(tensor)
        return parameters[-1]

    for call in calls:
        w, grouped, forward = call.operands["w"], call.groups > 1, call.tensor == "output"
        data = node(call.operands["x" if forward else "gy"])
        filters = node(w.reshape(call.groups, -1, *w.shape[1:]) if grouped else w, weights == "constant")
        geometry = {"pads_begin": call.before, "pads_end": call.after, "dilations": call.dilation}
        if call.transposed or not forward:
            op = ops.group_convolution_backprop_data if grouped else ops.convolution_backprop_data
            geometry["output_padding"] = call.output_padding if forward else tuple(remainders(call))
        else:
            op = ops.group_convolution if grouped else ops.convolution
        y = op(data, filters, strides=list(call.stride), **{key: list(geometry[key]) for key in geometry})
        if forward and "b" in call.operands:
            y = ops.add(
                y, node(call.operands["b"].reshape(1, -1, *[1] * (w.ndim - 2)), weights == "constant")
            )
        results.append(ops.result(y))
    # Without the hint it takes the narrowest type that the hardware is quick at.
    settings = {"INFERENCE_PRECISION_HINT": kind, "CACHE_DIR": ""}
    request = ov.Core().compile_model(ov.Model(results, parameters), target.upper(), settings)
    request = request.create_infer_request()
    request.infer(feed)
    outputs = request.output_tensors
    return [
        np.array(one.data.view(np.uint16) if one.element_type == ov.Type.bf16 else one.data)
        for one in outputs
    ]


class OpenVino(Shipped):
    options = (
        Option("target", ("cpu", "gpu", "npu"), "or another of its devices, such as gpu.1", names=True),
        WEIGHTS,
    )
    packages = {"openvino": "openvino"}
    oldest = {"openvino": "2025.0"}
    environment = NO_TELEMETRY
    compute = run_on_openvino
    pack_size = 32

    def hardware(self) -> tuple[str, str]:
        from openvino import Core

        core, name = Core(), self.settings["target"].upper()
        if not {name, f"{name}.0"} & set(core.available_devices):
            present = ", ".join(core.available_devices).lower()
            raise Unavailable(f"OpenVINO finds no {name}; install its driver, or use a target of {present}")
        return name.lower().partition(".")[0], core.get_property(name, "FULL_DEVICE_NAME").strip()

    def limit(self, call: Call) -> str | None:
        if call.dtype == "float64":
            return "OpenVINO has no float64 arithmetic"
        if call.tensor != "output" and (call.tensor != "grad_input" or call.transposed):
            return "OpenVINO's only gradient is the plain op's grad_input; see backward=decomposed"
        return None
