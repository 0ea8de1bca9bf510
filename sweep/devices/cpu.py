"""PyTorch on the CPU."""

from sweep.devices.pytorch import ONEDNN, THREADS, TorchDevice


class Cpu(TorchDevice):
    options = (ONEDNN, THREADS)
