"""A device whose gradients come from anyone's function with the signature of `aten.convolution_backward`."""

import hashlib
import importlib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from sweep.devices.backward.device import Rewritten, inside, job_of
from sweep.devices.base import Reply, ScriptCall, Unavailable
from sweep.devices.call import Array, Call, narrow
from sweep.devices.compilers import NO_TELEMETRY
from sweep.devices.pytorch import script
from sweep.devices.pytorch.device import TorchDevice
from sweep.devices.pytorch.gpu import without_starting_cuda
from sweep.devices.user_code import Loaded, failure_of, load_module
from sweep.model.case import Case
from sweep.model.errors import BadInput, located, quote, suggest
from sweep.model.job import DeviceInfo, Job, NoResult
from sweep.model.roles import ATEN_GRADIENTS
from sweep.model.verdict import Status


class _DeviceFailed(BaseException):
    """Passes through the function's own handlers. Without an answer, the device raised."""

    def __init__(self, answer: NoResult | None = None) -> None:
        self.answer = answer


class ByFunction(Rewritten):
    @property
    def _source(self) -> str:
        return self.backward.rpartition(":")[0]

    @property
    def _name(self) -> str:
        return self.backward.rpartition(":")[2]

    def load(self) -> None:
        super().load()
        TorchDevice("cpu", {}).load()
        os.environ.update(NO_TELEMETRY)
        with without_starting_cuda():
            importlib.import_module("sweep.devices.backward.routing")
            if not self._source.endswith(".py"):
                self._module()

    def start(self) -> DeviceInfo:
        import torch

        info = super().start()
        with located(f"backward={self.backward}"):
            module, files, libraries = self._module()
            self._function: Any = getattr(module, self._name, None)
            if not callable(self._function):
                functions = [name for name, one in vars(module).items() if callable(one) and name[0] != "_"]
                raise BadInput(f"there is no function {quote(self._name)}; {suggest(self._name, functions)}")
        files = {f"backward:{name}": digest for name, digest in files.items()}
        versions = info.versions | {"torch": str(torch.__version__)}
        libraries |= info.libraries or {}
        return replace(info, files=info.files | files, libraries=libraries, versions=versions)

    def _module(self) -> Loaded:
        if self._source.endswith(".py"):
            return load_module(Path(self._source), "sweep_backward_file")
        try:
            module = importlib.import_module(self._source)
        except ImportError as error:
            cure = "install its package, or name a FILE.py"
            raise Unavailable(f"backward={self.backward} cannot be imported ({error}); {cure}") from None
        path = Path(getattr(module, "__file__", None) or "")
        files = {self._source: hashlib.sha256(path.read_bytes()).hexdigest()} if path.is_file() else {}
        return Loaded(module, files, {})

    def gradients(self, jobs: Mapping[int, Job]) -> Iterator[Reply]:
        import torch

        from sweep.devices.pytorch import eager

        for index, job in jobs.items():
            if names := job.case.tensors[1:]:
                placed = eager.Placed(job, torch.device("cpu"), for_autograd=False)
                yield index, placed.answers(names, self._gradients(job.case, placed.tensors))

    def _gradients(self, case: Case, tensors: Any) -> Sequence[Any]:
        from sweep.devices.backward.routing import Routed
        from sweep.devices.pytorch.eager import backward_by

        try:
            with Routed(self._on_device):
                return backward_by(self._function, case, tensors)
        except _DeviceFailed as failure:
            if failure.answer is None:
                raise failure.__cause__ or failure from None
            answer = failure.answer
        except Exception as error:
            answer = failure_of(error)
        return [answer] * len(case.tensors[1:])

    def _on_device(self, call: Call) -> Array:
        job = job_of(call)
        try:
            answers = {name: one for _, some in self.inner.replies([job]) for name, one in some.items()}
        except Exception as error:
            raise _DeviceFailed from error
        answer = answers[call.tensor]
        if not isinstance(answer, NoResult):
            return narrow(answer.values, answer.dtype)
        if answer.status is Status.UNSUPPORTED:
            raise NotImplementedError(answer.message)
        raise _DeviceFailed(inside(job, answer))

    def script_setup(self, info: DeviceInfo) -> list[str]:
        lines = [*super().script_setup(info), "", "import importlib, os, torch", ""]
        lines.append(f"os.environ.update({NO_TELEMETRY})")
        if self._source.endswith(".py"):
            return [*lines, *script.file_module("rewrite", repr(self._source))]
        return [*lines, f"rewrite = importlib.import_module({self._source!r})"]

    def script_gradient(self, case: Case, tensor: str) -> ScriptCall:
        gradients = script.by_function(case, f"rewrite.{self._name}")
        call = f"result = {gradients}[{ATEN_GRADIENTS.index(tensor)}]"
        return ScriptCall(
            [f"with Routed(lambda call: {self.inner.script_expression()}):", f"    {call}"], '"cpu"'
        )
