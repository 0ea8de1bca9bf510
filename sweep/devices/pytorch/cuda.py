"""PyTorch on a CUDA GPU."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from sweep.devices.base import ON_OFF, Option, Reply
from sweep.devices.pytorch.device import TF32, TorchDevice
from sweep.devices.pytorch.gpu import is_usable_after
from sweep.model.job import DeviceInfo, Job

PROFILE = Option("profile", ON_OFF, "name the GPU's kernels in the `kernel` column, by PyTorch's profiler")


class Cuda(TorchDevice):
    options = (
        TF32,
        Option("cudnn", ON_OFF, "use cuDNN; off leaves PyTorch's own kernels"),
        Option("benchmark", ON_OFF[::-1], "let cuDNN time its algorithms and take the fastest"),
        Option("deterministic", ON_OFF[::-1], "allow only cuDNN's deterministic algorithms"),
        PROFILE,
    )
    pack_size = 64
    packs_in_turn = True
    spreads_over_gpus = True

    def configure(self) -> None:
        from torch.backends import cudnn

        super().configure()
        # One by one, as `cudnn.flags()` would turn TF32 back on.
        cudnn.enabled = self.settings["cudnn"] == "on"
        cudnn.benchmark = self.settings["benchmark"] == "on"
        cudnn.deterministic = self.settings["deterministic"] == "on"

    def open(self, name: Any) -> DeviceInfo:
        info = super().open(name)
        # It changes no result, so a run may be resumed or merged without it.
        return replace(info, flags={key: value for key, value in info.flags.items() if key != PROFILE.name})

    def run(self, jobs: Mapping[int, Job]) -> Iterator[Reply]:
        from sweep.devices.pytorch.profiling import naming_kernels

        # A row shows only the kernels of its own call, so reruns are spared the profiler.
        if self.settings[PROFILE.name] == "off" or all(job.rerun_of for job in jobs.values()):
            return super().run(jobs)
        return naming_kernels(super().run(jobs), jobs)

    def survives(self, error: BaseException) -> bool:
        return is_usable_after(error, self.device)

    def script_device(self, info: DeviceInfo) -> list[str]:
        names = {"cudnn": "enabled", "benchmark": "benchmark", "deterministic": "deterministic"}
        lines = [f"torch.backends.cudnn.{name} = {self.settings[key] == 'on'}" for key, name in names.items()]
        return lines + super().script_device(info)
