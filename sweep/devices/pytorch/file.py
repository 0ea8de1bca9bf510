"""A user's own `file.py` as a device."""

import dataclasses
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from sweep.devices.isa import ISA
from sweep.devices.pytorch import script
from sweep.devices.pytorch.calling import as_it_takes, needs_more_ops
from sweep.devices.pytorch.device import ONEDNN, OWN_GUARD, TF32, THREADS, TorchDevice
from sweep.devices.user_code import load_module, near_misses
from sweep.model.case import Case
from sweep.model.errors import BadInput, located, quote, suggest
from sweep.model.job import NO_GRADIENTS, Answer, DeviceInfo, Job, NoResult, undeclared
from sweep.model.keys import FEATURES, RANKS
from sweep.model.roles import ATEN_GRADIENTS
from sweep.model.text import indented
from sweep.model.verdict import Status

FUNCTIONS = (*RANKS, "convolution_backward")
CONSTANTS = ("CASE_FEATURES", "DEVICE", "FORWARD_ONLY", "MAX_PROCESSES")
_FEATURES = sorted(FEATURES - {"sampled"})
_BACKWARD, _IF_IT_HAS_A_BACKWARD = (
    "kernel.convolution_backward",
    'if hasattr(kernel, "convolution_backward"):',
)


def _features_of(module: Any) -> frozenset[str]:
    written = getattr(module, "CASE_FEATURES", ())
    names = [written] if isinstance(written, str) else written
    if not isinstance(names, list | tuple | set | frozenset):
        raise BadInput(f'CASE_FEATURES = {quote(written)}: use a list such as ["fused", "quantized"]')
    for name in names:
        if name not in _FEATURES:
            raise BadInput(
                f"CASE_FEATURES: {quote(name)} is no feature of a file; {suggest(name, _FEATURES)}"
            )
    return frozenset(names)


class FileDevice(TorchDevice):
    options = (ONEDNN, THREADS, TF32, OWN_GUARD, ISA)
    script_module = "kernel"
    case_features = frozenset()

    def start(self) -> DeviceInfo:
        from sweep.devices.pytorch.fresh_memory import prepare_allocator

        # The options come first, so that switches which the file sets for itself stand.
        self.configure()
        prepare_allocator()  # the file may start CUDA as it loads
        self._module, files, libraries = load_module(Path(self.target))
        defined = [name for name in (*FUNCTIONS, "supports") if hasattr(self._module, name)]
        for name in defined:
            if not callable(getattr(self._module, name)):
                raise BadInput(f"{name} is {quote(getattr(self._module, name))}; make it a function")
        misnamed = dict(near_misses(self._module, (*FUNCTIONS, "supports")))
        remarks = tuple(
            f"{own} is never called; did you mean {' or '.join(misnamed[own])}?" for own in misnamed
        )
        self._meant_for = {name: own for own, names in misnamed.items() for name in names}
        if not set(defined) & set(FUNCTIONS):
            cure = " ".join(remarks) or f"define one of {', '.join(FUNCTIONS)}"
            raise BadInput(f"the file defines nothing to check; {cure}")
        limit = getattr(self._module, "MAX_PROCESSES", None)
        if limit is not None and (type(limit) is not int or limit < 1):
            raise BadInput(f"MAX_PROCESSES = {quote(limit)}: use a whole number from 1 up")
        self._forward_only = getattr(self._module, "FORWARD_ONLY", False)
        if type(self._forward_only) is not bool or (self._forward_only and "convolution_backward" in defined):
            cure = "use True for a kernel that has no convolution_backward, or else False"
            raise BadInput(f"FORWARD_ONLY = {quote(self._forward_only)}: {cure}")
        self.case_features = _features_of(self._module)
        with located("DEVICE"):
            info = self.open(getattr(self._module, "DEVICE", "cpu"))
        info = dataclasses.replace(
            info,
            may_need_alignment="misaligned" not in self.case_features,
            compiles_each_call=self.device.type == "xla",
        )
        if limit:
            limit = min(limit, info.max_processes or limit)
            info = dataclasses.replace(info, max_processes=limit, is_per_gpu=False)
        return dataclasses.replace(info, files=files, libraries=libraries, remarks=info.remarks + remarks)

    def declines(self, case: Case) -> str | None:
        if not hasattr(self._module, case.op) and not (self._backward_for(case) and case.tensors[1:]):
            return None  # `run_job` says what is missing, and `supports` need not know of this op
        verdict = self._module.supports(case) if hasattr(self._module, "supports") else True
        if verdict is None:
            raise TypeError("supports(case) returned None; return True, False or the reason as text")
        if isinstance(verdict, str) or not verdict:
            return verdict or "supports(case) declines it"
        return super().declines(case)

    def run_job(self, job: Job) -> Iterator[dict[str, Answer]]:
        from sweep.devices.pytorch import eager

        case, gradients = job.case, job.case.tensors[1:]
        if self._forward_only and gradients:
            yield from self.run_job(job.forward)
            yield dict.fromkeys(gradients, NO_GRADIENTS)
            return
        function, own_backward = getattr(self._module, case.op, None), self._backward_for(case)
        forward = (
            partial(eager.forward_by, as_it_takes(function))
            if function
            else lambda *_: self._missing(case.op)
        )
        backward: eager.Backward | None = partial(eager.backward_by, own_backward) if own_backward else None
        if "convolution_backward" in self._meant_for and not needs_more_ops(case):
            backward = self._without_backward
        stages = self.run_by(job, forward, backward, eager.declined)
        if self.device.type == "xla":
            from sweep.devices.pytorch.xla_graph import without_fallbacks

            stages = without_fallbacks(stages)
        yield from stages

    def deployed(self, module: Any) -> Any:
        from sweep.devices.pytorch.swapping import with_convolutions_of

        return with_convolutions_of(self._module, super().deployed(module), self.declines)

    def _backward_for(self, case: Case) -> Any:
        """aten's backward has no arguments for the features, so autograd takes over there."""
        return None if needs_more_ops(case) else getattr(self._module, "convolution_backward", None)

    def _without_backward(self, case: Case, _: object) -> list[NoResult]:
        return [self._missing("convolution_backward") for _ in case.tensors[1:]]

    def _missing(self, name: str) -> NoResult:
        if own := self._meant_for.get(name):
            return undeclared(f"{own} is never called", f"call it {name}, or start its name with _")
        return NoResult(Status.UNSUPPORTED, f"the file defines no {name}")

    def script_device(self, info: DeviceInfo) -> list[str]:
        module = script.file_module("kernel", f"sys.argv[1] if sys.argv[1:] else {self.target!r}")
        return ["", *module, 'device = getattr(kernel, "DEVICE", "cpu")']

    def script_lines(self, case: Case, tensor: str) -> list[str]:
        """What the file defines is looked up as the script runs, so that any corrected file will do."""
        by_autograd = script.by_autograd(case, tensor, f"as_it_takes(kernel.{case.op})")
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
        forward = f'convolve if hasattr(kernel, "{case.op}") else lambda *_: torch.zeros_like(gy_)'
        backward = f"lambda gy_, x_, w_, b_: {script.by_function(case, _BACKWARD)}"
        joined = f"    convolve = with_backward({forward}, {backward})"
        return [*super().script_convolve(case), _IF_IT_HAS_A_BACKWARD, joined]
