"""From a device's name to its class."""

import pkgutil
import re
from importlib import metadata

from sweep.devices.base import Device, Unavailable

ENTRY_POINT = "sweep.devices"
DEFAULT_DEVICES = ("cpu", "cuda", "xla")

# The back ends that no device is named after. Manifests store these words.
FILE, OTHER_TORCH, PLANTED, STORED = "python file", "torch device", "planted fault", "stored results"
CONTROL, ARRAY_FILE = "correct control", "array file"
STORED_NAME = "file"
_NAMED = {
    "cpu": "sweep.devices.pytorch.cpu:Cpu",
    "cuda": "sweep.devices.pytorch.cuda:Cuda",
    "xla": "sweep.devices.pytorch.xla:Xla",
    "inductor": "sweep.devices.pytorch.inductor:Inductor",
    "iree": "sweep.devices.compilers.iree:Iree",
    "jax": "sweep.devices.compilers.jax:Jax",
    "mnn": "sweep.devices.compilers.mnn:Mnn",
    "onnxruntime": "sweep.devices.compilers.onnxruntime:OnnxRuntime",
    "opencv": "sweep.devices.compilers.opencv:OpenCv",
    "openvino": "sweep.devices.compilers.openvino:OpenVino",
    "torch-mlir": "sweep.devices.compilers.torch_mlir:TorchMlir",
    "torchax": "sweep.devices.compilers.torchax:Torchax",
    "tvm": "sweep.devices.compilers.tvm:Tvm",
}
_BUILT_IN = _NAMED | {
    FILE: "sweep.devices.pytorch.file:FileDevice",
    ARRAY_FILE: "sweep.devices.array_file:ArrayFile",
    OTHER_TORCH: "sweep.devices.pytorch.device:TorchDevice",
    PLANTED: "sweep.selftest.device:Planted",
    CONTROL: "sweep.selftest.device:ControlDevice",
    STORED: "sweep.devices.stored:Stored",
}


def named_back_ends() -> list[str]:
    return [*_NAMED, *sorted({point.name for point in metadata.entry_points(group=ENTRY_POINT)} - {*_NAMED})]


def back_end_of(target: str) -> str:
    if target.endswith(".py"):
        return FILE
    if target.startswith("planted:"):
        return PLANTED
    if target.startswith("control:"):
        return CONTROL
    name = re.sub(r"^(cpu|cuda|xla):\d+$", r"\1", target)
    return name if name in _NAMED or plug_in_of(name) else OTHER_TORCH


def plug_in_of(back_end: str) -> str | None:
    """The import path of its class, if a package adds it."""
    points = () if back_end in _BUILT_IN else metadata.entry_points(group=ENTRY_POINT, name=back_end)
    return next((point.value for point in points), None)


def load_class(back_end: str, plug_in: str | None) -> type[Device]:
    if not (path := _BUILT_IN.get(back_end, plug_in)):
        raise Unavailable(f"no package here adds the device {back_end}; install the one that the run used")
    try:
        device: type[Device] = pkgutil.resolve_name(path)
    except Exception as error:
        raise Unavailable(f"{path} cannot be imported ({error}); reinstall its package") from error
    return device
