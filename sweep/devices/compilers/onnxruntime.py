"""ONNX Runtime: Conv and ConvTranspose."""

import ctypes
from functools import cache
from typing import Any

import numpy as np

from sweep.devices import host, nvidia
from sweep.devices.base import Option, Unavailable
from sweep.devices.call import Array, Call
from sweep.devices.compilers import NO_TELEMETRY, WEIGHTS, Shipped, overhangs
from sweep.model.job import NVIDIA_PLATFORMS
from sweep.model.text import one_line


@cache
def load_nvidia_libraries() -> None:
    """Those that pip installs are not on the loader's path."""
    import onnxruntime as ort

    ort.preload_dlls()


def providers() -> dict[str, str]:
    import onnxruntime as ort

    return {name.removesuffix("ExecutionProvider").lower(): name for name in ort.get_available_providers()}


def open_session(model: Any, target: str, cpu_may_help: bool = False) -> Any:
    import onnxruntime as ort

    if target in NVIDIA_PLATFORMS:
        load_nvidia_libraries()
    options = ort.SessionOptions()
    options.intra_op_num_threads = 2
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "0" if cpu_may_help else "1")
    chosen = providers()[target], {"use_tf32": "0"} if target == "cuda" else {}
    return ort.InferenceSession(model.SerializeToString(), options, [chosen], enable_fallback=0)


def run_on_onnxruntime(calls: list[Call], target: str, weights: str) -> list[Array]:
    import onnxruntime as ort
    from onnx import TensorProto, helper

    kinds = {"float32": "FLOAT", "float64": "DOUBLE", "float16": "FLOAT16", "bfloat16": "BFLOAT16"}
    kind = getattr(TensorProto, kinds[calls[0].dtype])
    nodes, inputs, outputs, constants, feed = [], [], [], [], {}
    for number, call in enumerate(calls):
        for name, array in call.operands.items():
            if name != "x" and weights == "constant":
                constants.append(
                    helper.make_tensor(f"{name}{number}", kind, array.shape, array.tobytes(), True)
                )
            else:
                inputs.append(helper.make_tensor_value_info(f"{name}{number}", kind, array.shape))
                feed[f"{name}{number}"] = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(array, kind)
        given: dict[str, Any] = {"output_padding": call.output_padding} if call.transposed else {}
        given.update(strides=call.stride, pads=call.before + call.after, dilations=call.dilation)
        op, names = "ConvTranspose" if call.transposed else "Conv", [f"{n}{number}" for n in call.operands]
        nodes.append(helper.make_node(op, names, [f"y{number}"], group=call.groups, **given))
        outputs.append(helper.make_tensor_value_info(f"y{number}", kind, None))
    graph = helper.make_graph(nodes, "convolutions", inputs, outputs, constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 22)], ir_version=10)

    try:
        session = open_session(model, target, cpu_may_help=target == "cpu")
    except Exception as error:
        if "NOT_IMPLEMENTED" in str(error) or "fallback to CPU EP has been explicitly disabled" in str(error):
            raise NotImplementedError(
                f"its {target} provider has no {op} for this {call.dtype} case"
            ) from error
        raise
    if session.get_providers()[0] != providers()[target]:
        raise RuntimeError(f"{providers()[target]} did not start")
    binding = session.io_binding()
    for name, value in feed.items():
        binding.bind_ortvalue_input(name, value)
    for output in outputs:
        binding.bind_output(output.name)
    try:
        session.run_with_iobinding(binding)
    except Exception as error:
        # Older releases take these cases, so only its own refusal makes a limit.
        if "may be too large for stride" in str(error) and any(map(overhangs, calls)):
            raise NotImplementedError("ONNX Runtime refuses an output_padding from the stride up") from error
        raise
    return [
        np.frombuffer(
            ctypes.string_at(y.data_ptr(), y.tensor_size_in_bytes()), call.operands["x"].dtype
        ).reshape(y.shape())
        for call, y in zip(calls, binding.get_outputs(), strict=True)
    ]


def _check_it_starts(target: str) -> None:
    """A provider whose libraries do not load is left out with only a warning, and would seem to lack Conv."""
    from onnx import parser

    model = parser.parse_model(
        '<ir_version: 10, opset_import: ["": 22]> g (float x) => (float y) {y = Neg(x)}'
    )
    cure = f"install the libraries and the driver that its {target} provider needs, or use target=cpu"
    try:
        started = open_session(model, target, cpu_may_help=True).get_providers()
    except Exception as error:
        raise Unavailable(f"ONNX Runtime cannot start on {target} ({one_line(str(error))}); {cure}") from None
    if started[0] != providers()[target]:
        raise Unavailable(f"ONNX Runtime cannot load its {target} provider, and would use the CPU; {cure}")


class OnnxRuntime(Shipped):
    options = (
        Option("target", ("cpu", "cuda", "tensorrt"), "or another execution provider", names=True),
        WEIGHTS,
    )
    packages = {"onnxruntime": "onnxruntime", "onnx": "onnx"}
    oldest = {"onnxruntime": "1.23"}
    environment = NO_TELEMETRY
    compute = run_on_onnxruntime
    # ONNX forbids negative pads.
    case_features = frozenset({"padding_after"})

    def hardware(self) -> tuple[str, str]:
        target = self.settings["target"]
        # The Azure provider calls remote endpoints, and has no kernels.
        present = [name for name in providers() if name != "azure"]
        if target not in present:
            cure = f"install a build that has it, or use a target of {', '.join(present)}"
            raise Unavailable(f"this build of ONNX Runtime has no {target} provider; {cure}")
        if target != "cpu":
            _check_it_starts(target)
        gpu = target in NVIDIA_PLATFORMS and nvidia.ask_driver()
        return target, gpu.name if gpu else host.processor()

    def limit(self, call: Call) -> str | None:
        return None if call.tensor == "output" else "ONNX Runtime has no gradients; see backward=decomposed"
