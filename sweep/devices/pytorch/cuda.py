"""PyTorch on a CUDA GPU."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from sweep.devices.base import ON_OFF, Option, Reply
from sweep.devices.pytorch.device import CUDNN, TF32, TorchDevice
from sweep.model.job import DeviceInfo, Job

PROFILE = Option("profile", ON_OFF, "name the GPU's kernels in the `kernel` column, by PyTorch's profiler")
_NO_CUPTI = (
    "PyTorch's profiler sees no GPU kernels, so the column `kernel` does not name them; it needs CUPTI, "
    "which Nsight or another profiler may hold"
)
_CUDNN_SWITCHES = ("benchmark", "deterministic")


class Cuda(TorchDevice):
    options = (
        TF32,
        CUDNN,
        Option("benchmark", ON_OFF[::-1], "let cuDNN time its algorithms and take the fastest"),
        Option("deterministic", ON_OFF[::-1], "allow only cuDNN's deterministic algorithms"),
        PROFILE,
    )
    pack_size = 64
    packs_in_turn = True
    spreads_over_gpus = True
    without_profiler = "profile=off"

    def load(self) -> None:
        # Or the profiler would print several lines in each fresh worker.
        os.environ.setdefault("KINETO_LOG_LEVEL", "6")
        super().load()

    def configure(self) -> None:
        from torch.backends import cudnn

        super().configure()
        # One by one, as `cudnn.flags()` would turn TF32 back on.
        for name in _CUDNN_SWITCHES:
            setattr(cudnn, name, self.settings[name] == "on")

    def open(self, name: Any) -> DeviceInfo:
        from sweep.devices.pytorch.profiling import sees_kernels

        info, is_wanted = super().open(name), self.settings[PROFILE.name] == "on"
        # This also pays for the profiler's slow first start, outside any case's time limit.
        self._is_profiled = is_wanted and sees_kernels(self.device)
        if is_wanted and not self._is_profiled:
            info = replace(info, remarks=(*info.remarks, _NO_CUPTI))
        # It changes no result, so a run may be resumed or merged without it.
        return replace(info, flags={key: value for key, value in info.flags.items() if key != PROFILE.name})

    def run(self, jobs: Mapping[int, Job]) -> Iterator[Reply]:
        from sweep.devices.pytorch.profiling import naming_kernels

        # A row shows only the kernels of its own call, so reruns are spared the profiler.
        if not self._is_profiled or all(job.rerun_of for job in jobs.values()):
            return super().run(jobs)
        return naming_kernels(super().run(jobs), jobs)

    def script_device(self, info: DeviceInfo) -> list[str]:
        lines = [f"torch.backends.cudnn.{name} = {self.settings[name] == 'on'}" for name in _CUDNN_SWITCHES]
        return lines + super().script_device(info)
