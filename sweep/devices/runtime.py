"""The base of a device that is a compiler or a runtime: calls in, NumPy arrays out."""

import importlib
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib import metadata
from typing import Any, ClassVar

from sweep.devices import calls, host
from sweep.devices.base import Device, Reply, Unavailable
from sweep.devices.call import Array, Call
from sweep.devices.raised import describe
from sweep.model.case import Case
from sweep.model.job import Answer, DeviceInfo, Job, NoResult
from sweep.model.status import Status


class Runtime(Device):
    # The modules to import, each with the package whose version goes in the manifest.
    packages: ClassVar[Mapping[str, str]] = {}
    # Set before those imports.
    environment: ClassVar[Mapping[str, str]] = {}
    # A top-level function, which repro scripts copy. It gets a list of calls in one dtype, and the options
    # as keywords, and returns an array for each call. NotImplementedError declares a limit.
    compute: ClassVar[Callable[..., Sequence[Array]]]

    def limit(self, call: Call) -> str | None:
        """What the library lacks for this call, if anything."""
        return None

    def hardware(self) -> tuple[str, str]:
        """The platform and the name of its hardware, or Unavailable."""
        return "cpu", host.processor()

    def describe(self, error: Exception) -> str:
        return describe(error)

    def cure(self) -> str:
        return f"install it with `pip install {' '.join(dict.fromkeys(self.packages.values()))}`"

    def load(self) -> None:
        host.keep_temporary_files_private()
        os.environ.update(self.environment)
        for module, package in self.packages.items():
            try:
                importlib.import_module(module)
            except ImportError as error:
                raise Unavailable(f"{package} cannot be imported ({error}); {self.cure()}") from None

    def start(self) -> DeviceInfo:
        versions = {package: _version(module, package) for module, package in self.packages.items()}
        platform, hardware = self.hardware()
        self._errors_stick = platform != "cpu"
        flags = {**self.settings, **host.library_switches()}
        return DeviceInfo(platform, hardware, versions, flags, max_processes=1 if platform == "tpu" else None)

    def run(self, jobs: Sequence[Job]) -> Iterator[Reply]:
        packs: dict[Any, list[tuple[int, Call]]] = defaultdict(list)
        for index, job in enumerate(jobs):
            for tensor in job.case.tensors:
                if limit := self.limit(call := calls.call_of(job, tensor)):
                    yield index, {tensor: NoResult(Status.UNSUPPORTED, limit)}
                else:
                    # A lone job is perhaps what is left of a pack that crashed: each tensor gets its chance.
                    packs[call.dtype, len(jobs) == 1 and tensor].append((index, call))
        for pack in packs.values():
            answers = self._answers([call for _, call in pack])
            yield from ((index, {call.tensor: one}) for (index, call), one in zip(pack, answers, strict=True))

    def _answers(self, pack: list[Call]) -> list[Answer]:
        """A pack that raises is halved, so that an error costs only its own tensor."""
        before = [calls.snapshot(call) for call in pack]
        try:
            results = type(self).compute(pack, **self.settings)
        except Exception as error:
            is_limit = type(error) is NotImplementedError
            if self._errors_stick and not is_limit:
                raise  # as on a GPU, where only a fresh process will do
            if len(pack) > 1:
                return self._answers(pack[: len(pack) // 2]) + self._answers(pack[len(pack) // 2 :])
            if is_limit:
                return [NoResult(Status.UNSUPPORTED, str(error) or "NotImplementedError")]
            return [NoResult(Status.ERROR, self.describe(error))]
        return [
            calls.computed(result, [role for role, now in calls.snapshot(call).items() if now != was[role]])
            for call, result, was in zip(pack, results, before, strict=True)
        ]

    def repro_setup(self, info: DeviceInfo) -> list[str]:
        return host.script_environment({**info.flags, **self.environment}, self.settings)

    def repro_needs(self) -> list[Any]:
        return [*calls.SCRIPT_NEEDS, type(self).compute]

    def repro_call(self, case: Case, tensor: str) -> list[str]:
        return calls.script_lines(case, tensor, self.repro_result()[0])

    def repro_result(self) -> tuple[str, list[Any]]:
        options = "".join(f", {name}={value!r}" for name, value in self.settings.items())
        return f"{type(self).compute.__name__}([call]{options})[0]", []


def _version(module: str, package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:  # built from source, or under another name such as onnxruntime-gpu
        return str(getattr(importlib.import_module(module.partition(".")[0]), "__version__", "unknown"))
