"""PyTorch on the CPU."""

from sweep.devices.pytorch.device import ONEDNN, THREADS, TorchDevice


class Cpu(TorchDevice):
    options = (ONEDNN, THREADS)
