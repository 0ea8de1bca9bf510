"""Compilers and runtimes. An adapter passes a call on as it is: its job is to expose the library's faults."""

import contextlib
from collections.abc import Mapping
from importlib import metadata
from typing import ClassVar

from sweep.devices.base import SHAPES, Option, Unavailable
from sweep.devices.call import Call
from sweep.devices.isa import ISA, cap_instructions
from sweep.devices.runtime import Runtime
from sweep.model.case import Case
from sweep.model.job import DeviceInfo
from sweep.model.versions import satisfies

# Both report home by default.
NO_TELEMETRY = {"OPENVINO_TELEMETRY_OPTOUT": "1", "ORT_DISABLE_TELEMETRY": "1"}
WEIGHTS = Option("weights", ("constant", "input"), "constant, as in a model, lets it repack and fuse them")
INT8 = Option(
    "int8", ("qdq", "qlinear"), "a Conv between DequantizeLinear and QuantizeLinear, or QLinearConv"
)


class Shipped(Runtime):
    """One that has an extra of its own name."""

    # By package: the first release that has all that the adapter calls.
    oldest: ClassVar[Mapping[str, str]] = {}
    # Whose switches `isa=` sets. With none, `compute` gets that option.
    isa_library = ""

    @property
    def arguments(self) -> dict[str, str]:
        return {
            name: value for name, value in self.settings.items() if name != ISA.name or not self.isa_library
        }

    def declines(self, case: Case) -> str | None:
        return dynamic_limit(self.settings, case)

    def load(self) -> None:
        cap_instructions(self.isa_library, self.settings)
        # Before the import too, which may be what an old release fails at.
        for package, oldest in self.oldest.items():
            with contextlib.suppress(metadata.PackageNotFoundError):
                require_release(package, metadata.version(package), oldest)
        super().load()

    def start(self) -> DeviceInfo:
        info = super().start()
        for package, oldest in self.oldest.items():
            require_release(package, info.versions[package], oldest)
        return info

    def cure(self) -> str:
        return install_extra(self.target)


def require_release(package: str, version: str, oldest: str) -> None:
    """An adapter that calls what a release lacks would fail in the library's name."""
    if satisfies(version, f"<{oldest}"):
        raise Unavailable(f"{package} {version} is too old for sweep; install {oldest} or newer")


def dynamic_limit(settings: Mapping[str, str], case: Case) -> str | None:
    is_limit = settings.get(SHAPES.name) == "dynamic" and "addend" in case.roles
    return "shapes=dynamic takes no addend" if is_limit else None


def install_extra(name: str) -> str:
    return f'install it with `pip install ".[{name}]"` in a clone of sweep'


def overhangs(call: Call) -> bool:
    """Whether the output padding reaches the stride, which PyTorch takes where it is below the dilation."""
    return any(extra >= stride for extra, stride in zip(call.output_padding, call.stride, strict=True))
