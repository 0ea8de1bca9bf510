"""PyTorch on a CUDA GPU."""

from sweep.devices.base import ON_OFF, Option
from sweep.devices.pytorch.device import TF32, TorchDevice
from sweep.model.job import DeviceInfo


class Cuda(TorchDevice):
    options = (
        TF32,
        Option("cudnn", ON_OFF, "use cuDNN; off leaves PyTorch's own kernels"),
        Option("benchmark", ON_OFF[::-1], "let cuDNN time its algorithms and take the fastest"),
        Option("deterministic", ON_OFF[::-1], "allow only cuDNN's deterministic algorithms"),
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

    def repro_device(self, info: DeviceInfo) -> list[str]:
        names = {"cudnn": "enabled", "benchmark": "benchmark", "deterministic": "deterministic"}
        lines = [f"torch.backends.cudnn.{name} = {self.settings[key] == 'on'}" for key, name in names.items()]
        return lines + super().repro_device(info)
