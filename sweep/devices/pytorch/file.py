"""A user's own `file.py` as a device."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from sweep.devices.isa import ISA
from sweep.devices.kernel_file import KernelFile, with_every_op
from sweep.devices.pytorch import script
from sweep.devices.pytorch.calling import as_it_takes, needs_more_ops, pad_at_the_ends
from sweep.devices.pytorch.device import ONEDNN, OWN_GUARD, TF32, THREADS, TorchDevice
from sweep.model.calls import CALLS
from sweep.model.case import Case
from sweep.model.errors import located
from sweep.model.job import NO_GRADIENTS, Answer, DeviceInfo, Job, NoResult
from sweep.model.roles import ATEN_GRADIENTS
from sweep.model.text import indented
from sweep.model.verdict import Status

_NO_UPDATE = NoResult(Status.UNSUPPORTED, "torch-xla cannot update a view in place")
_BACKWARD, _IF_IT_HAS_A_BACKWARD = (
    "kernel.convolution_backward",
    'if hasattr(kernel, "convolution_backward"):',
)


class FileDevice(TorchDevice):
    options = (ONEDNN, THREADS, TF32, OWN_GUARD, ISA)
    script_module = "kernel"
    case_features = frozenset()

    _file: KernelFile | None = None

    def load_own_code(self) -> KernelFile:
        from sweep.devices.pytorch.fresh_memory import prepare_allocator

        if not self._file:
            # The options come first, so that switches which the file sets for itself stand.
            self.configure()
            prepare_allocator()  # the file may start CUDA as it loads
            self._file = KernelFile(self.target, "torch", pad_at_the_ends)
        return self._file

    @property
    def _module(self) -> Any:
        return self.load_own_code().module

    def start(self) -> DeviceInfo:
        file = self.load_own_code()
        self.case_features = file.features
        with located("DEVICE"):
            info = self.open(getattr(file.module, "DEVICE", "cpu"))
        needs_alignment, compiles = "misaligned" not in file.features, self.device.type == "xla"
        return file.described(replace(info, may_need_alignment=needs_alignment, compiles_each_call=compiles))

    def declines(self, case: Case) -> str | None:
        if not hasattr(self._module, case.op) and not (self._backward_for(case) and case.tensors[1:]):
            return None  # `run_job` says what is missing, and `supports` need not know of this op
        return self.load_own_code().declines(case) or super().declines(case)

    def run_job(self, job: Job) -> Iterator[dict[str, Answer]]:
        from sweep.devices.pytorch import eager

        case, gradients, file = job.case, job.case.tensors[1:], self.load_own_code()
        if file.forward_only and gradients:
            yield dict.fromkeys(gradients, NO_GRADIENTS)
            yield from self.run_job(job.forward)
            return
        function, own_backward = getattr(self._module, case.op, None), self._backward_for(case)
        forward = (
            partial(eager.forward_by, as_it_takes(function)) if function else lambda *_: file.missing(case.op)
        )
        backward: eager.Backward | None = partial(eager.backward_by, own_backward) if own_backward else None
        if "convolution_backward" in file.meant_for and not needs_more_ops(case):
            backward = self._without_backward
        stages = self.run_by(job, forward, backward, eager.declined)
        if self.device.type == "xla":
            from sweep.devices.pytorch.xla_graph import without_fallbacks

            stages = without_fallbacks(stages)
            updated = CALLS[job.call].updates if job.call else ""
            if updated and case.operand(updated).layout != "contiguous":
                stages = iter([dict.fromkeys(case.tensors, _NO_UPDATE)])
        yield from file.within_its_limits(case, stages)

    def deployed(self, module: Any) -> Any:
        from sweep.devices.pytorch.swapping import with_convolutions_of

        return with_convolutions_of(self._module, super().deployed(module), self.declines)

    def _backward_for(self, case: Case) -> Any:
        """aten's backward has no arguments for the features, so autograd takes over there."""
        return None if needs_more_ops(case) else getattr(self._module, "convolution_backward", None)

    def _without_backward(self, case: Case, _: object) -> list[NoResult]:
        return [self.load_own_code().missing("convolution_backward") for _ in case.tensors[1:]]

    @property
    def _script_kernel(self) -> str:
        """Most scripts are spared the copy of that function."""
        path = Path(self.target)
        is_like_aten = path.is_file() and re.search(
            rb"\bconvolution *[(=]|import .*\bconvolution\b", path.read_bytes()
        )
        return "with_every_op(kernel, pad_at_the_ends)" if is_like_aten else "kernel"

    def script_functions(self) -> list[Callable[..., Any]]:
        return [with_every_op]

    def script_device(self, info: DeviceInfo) -> list[str]:
        module = script.file_module("kernel", f"sys.argv[1] if sys.argv[1:] else {self.target!r}")
        return ["", *module, 'device = getattr(kernel, "DEVICE", "cpu")']

    def script_lines(self, case: Case, tensor: str) -> list[str]:
        """What the file defines is looked up as the script runs, so that any corrected file will do."""
        by_autograd = script.by_autograd(case, tensor, f"as_it_takes({self._script_kernel}.{case.op})")
        if tensor == "output" and case.tensors[1:]:
            leaves, result = by_autograd
            return ['if not getattr(kernel, "FORWARD_ONLY", False):', f"    {leaves}", result]
        if tensor == "output" or needs_more_ops(case):
            return by_autograd
        own = f"result = {script.by_function(case, _BACKWARD)}[{ATEN_GRADIENTS.index(tensor)}]"
        return [_IF_IT_HAS_A_BACKWARD, f"    {own}", "else:", *indented(by_autograd)]

    def script_convolve(self, case: Case) -> list[str]:
        if needs_more_ops(case) or not case.tensors[1:]:
            return super().script_convolve(case)
        forward = (
            f'convolve if hasattr({self._script_kernel}, "{case.op}") else lambda *_: torch.zeros_like(gy_)'
        )
        backward = f"lambda gy_, x_, w_, b_: {script.by_function(case, _BACKWARD)}"
        joined = f"    convolve = with_backward({forward}, {backward})"
        return [*super().script_convolve(case), _IF_IT_HAS_A_BACKWARD, joined]
