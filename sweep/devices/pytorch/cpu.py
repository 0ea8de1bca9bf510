"""PyTorch on the CPU."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any

from sweep.devices.base import PROFILE, Absent, Option
from sweep.devices.isa import ISA
from sweep.devices.pytorch import script
from sweep.devices.pytorch.calling import as_torch_takes
from sweep.devices.pytorch.deployed import on_engine
from sweep.devices.pytorch.device import GUARD, ONEDNN, THREADS, TorchDevice
from sweep.model.case import Case
from sweep.model.job import Answer, DeviceInfo, Job

ENGINE = Option("engine", ("default", "x86", "onednn", "fbgemm", "qnnpack"), "PyTorch's engine for int8")


@cache
def _why_no_quantized_tensors() -> str | None:
    """PyTorch has announced that it will remove them."""
    import torch

    try:
        on_engine(ENGINE.default)
        torch.ops.quantized.conv2d_prepack  # noqa: B018
        torch._make_per_tensor_quantized_tensor(torch.zeros(1, dtype=torch.uint8, device="cpu"), 1.0, 0)
    except (AttributeError, RuntimeError):
        return f"torch {torch.__version__} has no quantized tensors; check int8 on inductor, or with python="
    return None


class Cpu(TorchDevice):
    options = (ONEDNN, THREADS, ENGINE, GUARD, ISA, PROFILE)
    case_features = TorchDevice.case_features | {"quantized", "own_addend"}
    _log: Any = None

    def start(self) -> DeviceInfo:
        import torch

        engine, engines = self.settings["engine"], getattr(torch.backends, "quantized", None)
        present = [ENGINE.default, *getattr(engines, "supported_engines", ())]
        if engine not in present:
            raise Absent(f"this build of torch has no engine {engine}; use one of {', '.join(present)}")
        self._engine = getattr(engines, "engine", engine) if engine == ENGINE.default else engine
        if self.settings[PROFILE.name] == "on" and torch.backends.mkldnn.is_available():
            from sweep.devices.pytorch.onednn_log import OnednnLog

            self._log = OnednnLog()
        return super().start()

    def declines(self, case: Case) -> str | None:
        if case.is_quantized and self._is_guarded:
            return "PyTorch copies quantized operands, so guard=on would guard nothing"
        if case.is_quantized and (reason := _why_no_quantized_tensors()):
            return reason
        return super().declines(case)

    def run_job(self, job: Job) -> Iterator[dict[str, Answer]]:
        stages = self._run_quantized(job) if job.case.is_quantized else super().run_job(job)
        return self._log.naming_kernels(stages) if self._log else stages

    def _run_quantized(self, job: Job) -> Iterator[dict[str, Answer]]:
        from sweep.devices.pytorch import eager

        placed = eager.Placed(replace(job, case=as_torch_takes(job.case)), self.device)
        for names, results in placed.stages(partial(eager.forward_by, on_engine(self._engine))):
            placed.kernel = f"Quantized: {self._engine}"
            yield placed.answers(names, results)

    def script_lines(self, case: Case, tensor: str) -> list[str]:
        if not case.is_quantized:
            return super().script_lines(case, tensor)
        return script.by_autograd(as_torch_takes(case), tensor, f"on_engine({self.settings['engine']!r})")
