"""PyTorch on the CPU."""

from sweep.devices.base import ON_OFF, Option
from sweep.devices.pytorch import THREADS, TorchDevice


class Cpu(TorchDevice):
    options = (Option("onednn", ON_OFF, "use oneDNN; off leaves PyTorch's own kernels and NNPACK"), THREADS)

    def configure(self) -> None:
        import torch

        super().configure()
        torch.backends.mkldnn.enabled = self.settings["onednn"] == "on"  # type: ignore[assignment]
