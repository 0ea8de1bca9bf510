"""ONNX Runtime: Conv and ConvTranspose."""

import ctypes
import tempfile
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from sweep.devices import host, nvidia
from sweep.devices.base import ON_OFF, PROFILE, SHAPES, Absent, Option, Unavailable
from sweep.devices.call import Array, Call, other_feeds
from sweep.devices.compilers import INT8, NO_TELEMETRY, WEIGHTS, Shipped, overhangs
from sweep.devices.compilers.onnx_graph import ONNX_FEATURES, OnnxGraph, onnx_limit, onnx_type
from sweep.model.job import NVIDIA_PLATFORMS, DeviceInfo
from sweep.model.text import one_line


@cache
def load_nvidia_libraries() -> None:
    """The libraries that pip installs are not on the loader's path."""
    import onnxruntime as ort

    ort.preload_dlls()


def providers() -> dict[str, str]:
    import onnxruntime as ort

    return {name.removesuffix("ExecutionProvider").lower(): name for name in ort.get_available_providers()}


def open_session(
    model: Any, target: str, cpu_may_help: bool = False, optimized: str = "", tf32: str = "off"
) -> Any:
    """It writes the optimized model to the path `optimized`."""
    import onnxruntime as ort

    if target in NVIDIA_PLATFORMS:
        load_nvidia_libraries()
    options = ort.SessionOptions()
    options.intra_op_num_threads = 2
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "0" if cpu_may_help else "1")
    # Or it leaves a convolution of signed activations in float on x86.
    options.add_session_config_entry("session.qdqisint8allowed", "1")
    if optimized:
        options.optimized_model_filepath, options.log_severity_level = optimized, 3
    # By default it would time all of cuDNN's algorithms for each shape, and so vary from run to run.
    of_cuda = {"use_tf32": str(int(tf32 == "on")), "cudnn_conv_algo_search": "HEURISTIC"}
    chosen = providers()[target], of_cuda if target == "cuda" else {}
    return ort.InferenceSession(model.SerializeToString(), options, [chosen], enable_fallback=0)


def note_kernel(call: Call, optimized: str) -> None:
    """Reads the ops of the optimized model, which only the CPU's provider is sure to write."""
    import onnx

    nodes = onnx.load(optimized).graph.node if optimized else []
    call.kernel = (
        "; ".join(f"{one.domain}.{one.op_type}".lstrip(".") for one in nodes if "Conv" in one.op_type) or None
    )
    if call.is_quantized and "QLinearConv" not in (call.kernel or ""):
        call.not_in_int8 = (
            "ONNX Runtime ran it in float" if optimized else "it may have run in float on this target"
        )


def run_on_onnxruntime(
    calls: list[Call],
    target: str,
    weights: str,
    int8: str = "qdq",
    profile: str = "off",
    tf32: str = "off",
    shapes: str = "static",
) -> list[Array]:
    if not calls[0].is_a_graph and profile == "off":
        return run_graph(calls, target, OnnxGraph(weights, int8, shapes), tf32)
    results = []
    with tempfile.TemporaryDirectory() as folder:
        optimized = f"{folder}/optimized.onnx" if target == "cpu" else ""
        for call in calls:
            results += run_graph([call], target, OnnxGraph(weights, int8, shapes), tf32, optimized)
            note_kernel(call, optimized)
    return results


def run_graph(
    calls: list[Call], target: str, graph: OnnxGraph, tf32: str, optimized: str = ""
) -> list[Array]:
    import onnxruntime as ort

    for call in calls:
        # Its QLinearConv takes in a relu only where that changes no stored value.
        is_idle = call.is_quantized and call.operands["zy"].item() == np.iinfo(call.dtype).min
        graph.add(call, rounds_first=not is_idle or "relu6" in call.post)
    op = "ConvTranspose" if call.transposed else "Conv"
    try:
        session = open_session(graph.model(), target, target == "cpu", optimized, tf32)
    except Exception as error:
        if "NOT_IMPLEMENTED" in str(error) or "fallback to CPU EP has been explicitly disabled" in str(error):
            raise NotImplementedError(
                f"its {target} provider has no {op} for this {call.dtype} case"
            ) from error
        raise
    if session.get_providers()[0] != providers()[target]:
        raise RuntimeError(f"{providers()[target]} did not start")
    earlier = other_feeds(calls, [f"x{n}" for n in range(len(calls))], graph.feed) if graph.is_dynamic else []
    try:
        for feed in [*earlier, graph.feed]:
            binding, as_value = session.io_binding(), ort.OrtValue.ortvalue_from_numpy_with_onnx_type
            values = {name: as_value(array, onnx_type(array)) for name, array in feed.items()}
            for name, value in values.items():
                binding.bind_ortvalue_input(name, value)
            for output in graph.outputs:
                binding.bind_output(output.name)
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
        Option(
            "tf32", ON_OFF[::-1], "let the cuda provider multiply float32 in TF32; `imprecise` then passes"
        ),
        WEIGHTS,
        INT8,
        SHAPES,
        PROFILE,
    )
    packages = {"onnxruntime": "onnxruntime", "onnx": "onnx"}
    oldest = {"onnxruntime": "1.23"}
    environment = NO_TELEMETRY
    compute = run_on_onnxruntime
    forward_only = True
    case_features = ONNX_FEATURES

    as_deployed, how_to_pin = "tf32=on", 'give the CUDA provider the option {"use_tf32": 0}'

    def start(self) -> DeviceInfo:
        gpu = self.settings["target"] == "cuda" and nvidia.ask_driver()
        narrow = "TF32" if gpu and gpu.capability >= nvidia.FIRST_WITH_TF32 else ""
        return replace(super().start(), narrow_default=narrow, narrow_float32=bool(narrow) and self._has_tf32)

    @property
    def _has_tf32(self) -> bool:
        return self.settings["tf32"] == "on"

    def run_onnx(self, path: str, feed: dict[str, Array], outputs: list[str]) -> list[Array]:
        import onnxruntime as ort

        target = self.settings["target"]
        chosen = providers()[target], {"use_tf32": str(int(self._has_tf32))} if target == "cuda" else {}
        return list(ort.InferenceSession(path, providers=[chosen], enable_fallback=0).run(outputs, feed))

    def hardware(self) -> tuple[str, str]:
        target = self.settings["target"]
        # The Azure provider calls remote endpoints, and has no kernels.
        present = [name for name in providers() if name != "azure"]
        if target not in present:
            cure = f"install a build that has it, or use a target of {', '.join(present)}"
            raise Absent(f"this build of ONNX Runtime has no {target} provider; {cure}")
        if target != "cpu":
            _check_it_starts(target)
        gpu = target in NVIDIA_PLATFORMS and nvidia.ask_driver()
        return target, gpu.name if gpu else host.processor()

    def describe(self, error: Exception) -> str:
        """The reason leads, as the node's name would make one cause look like several."""
        reason = str(error).partition("Status Message: ")[2]
        return f"{type(error).__name__}: {reason.strip()}\n{error}" if reason else super().describe(error)

    def limit(self, call: Call) -> str | None:
        return onnx_limit(call, self.settings["int8"])
