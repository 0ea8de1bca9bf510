"""Compilers and runtimes. An adapter passes a call on as it is: its job is to expose the library's faults."""

from sweep.devices.base import Option
from sweep.devices.call import Call
from sweep.devices.runtime import Runtime

# Both report home by default.
NO_TELEMETRY = {"OPENVINO_TELEMETRY_OPTOUT": "1", "ORT_DISABLE_TELEMETRY": "1"}
WEIGHTS = Option("weights", ("constant", "input"), "constant, as in a model, lets it repack and fuse them")


class Shipped(Runtime):
    """One that has an extra of its own name."""

    def cure(self) -> str:
        return install_extra(self.target)


def install_extra(name: str) -> str:
    return f'install it with `pip install ".[{name}]"` in a clone of sweep'


def overhangs(call: Call) -> bool:
    """Output padding from the stride up, which PyTorch takes where it is below the dilation."""
    return any(extra >= stride for extra, stride in zip(call.output_padding, call.stride, strict=True))
