"""From a device's name to its class."""

import pkgutil
import re
from importlib import metadata

from sweep.devices.base import Device, Unavailable

ENTRY_POINT = "sweep.devices"
DEFAULT_DEVICES = ("cpu", "cuda", "xla")

FILE = "sweep.devices.pytorch.file:FileDevice"
OTHER_TORCH = "sweep.devices.pytorch.device:TorchDevice"
PLANTED = "sweep.selftest.device:Planted"
STORED, STORED_NAME = "sweep.devices.stored:Stored", "file"
_BUILT_IN = {
    "cpu": "sweep.devices.pytorch.cpu:Cpu",
    "cuda": "sweep.devices.pytorch.cuda:Cuda",
    "xla": "sweep.devices.pytorch.xla:Xla",
    "inductor": "sweep.devices.pytorch.inductor:Inductor",
    "iree": "sweep.devices.compilers.iree:Iree",
    "jax": "sweep.devices.compilers.jax:Jax",
    "onnxruntime": "sweep.devices.compilers.onnxruntime:OnnxRuntime",
    "openvino": "sweep.devices.compilers.openvino:OpenVino",
    "torch-mlir": "sweep.devices.compilers.torch_mlir:TorchMlir",
    "tvm": "sweep.devices.compilers.tvm:Tvm",
}


def named_back_ends() -> dict[str, str]:
    added = {point.name: point.value for point in metadata.entry_points(group=ENTRY_POINT)}
    return _BUILT_IN | {name: path for name, path in sorted(added.items()) if name not in _BUILT_IN}


def back_end_of(target: str) -> str:
    """The import path of the class that runs `target`."""
    if target.endswith(".py"):
        return FILE
    if target.startswith("planted:"):
        return PLANTED
    name = re.sub(r"^(cpu|cuda|xla):\d+$", r"\1", target)
    return _BUILT_IN.get(name) or named_back_ends().get(name, OTHER_TORCH)


def load_class(back_end: str) -> type[Device]:
    try:
        device: type[Device] = pkgutil.resolve_name(back_end)
    except Exception as error:
        raise Unavailable(f"{back_end} cannot be imported ({error}); reinstall its package") from error
    return device
