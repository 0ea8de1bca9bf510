"""PyTorch's hold on a CUDA GPU: not taking it too early, choosing it, and knowing when it is lost."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from sweep.devices import host, nvidia
from sweep.devices.base import Absent, Unavailable

# The errors after which CUDA refuses every further call of the process.
_STICKY = re.compile(
    r"illegal (memory access|instruction|address)|misaligned address|launch (failure|timed out)"
    r"|assert triggered|invalid program counter|hardware stack error|uncorrectable|EXECUTION_FAILED",
    re.IGNORECASE,
)


@contextmanager
def without_starting_cuda() -> Iterator[None]:
    """Imports in the block may ask for a GPU. No fork of a process that has asked CUDA can use it."""
    from unittest.mock import patch

    with ExitStack() as stack:
        with suppress(ImportError):  # the import in the block then says what is missing
            stack.enter_context(patch("torch.cuda._nvml_based_avail", lambda: True, create=True))
            # Where NVML cannot tell, as on a MIG slice, PyTorch would still ask CUDA.
            stack.enter_context(patch("torch._C._cuda_getDeviceCount", lambda: 0, create=True))
        yield


def gpu_of_lane(names: Sequence[str], lane: int) -> int:
    """Lanes take turns on the GPUs that are like the first, since a device's rows name one hardware."""
    alike = [index for index, name in enumerate(names) if name == names[0]]
    return alike[lane % len(alike)]


def take_gpu(index: int, spread: bool) -> tuple[str, int | None]:
    """The name of its hardware, and how many processes the GPUs that it stands for can hold."""
    import torch

    if not torch.backends.cuda.is_built():
        raise Absent(f"torch {torch.__version__} is built without CUDA; install a CUDA build of torch")
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if not count:
        kind = Unavailable if nvidia.has_a_gpu_or_a_fault() else Absent
        raise kind("torch finds no GPU; check the driver with `nvidia-smi`, and CUDA_VISIBLE_DEVICES")
    if index >= count:
        raise Absent(f"there is no GPU {index}; use cuda:0 to cuda:{count - 1}")
    used = {index}
    if spread:
        names = [torch.cuda.get_device_name(number) for number in range(count)]
        index = gpu_of_lane(names, int(os.environ.get(host.LANE, 0)))
        used = {gpu_of_lane(names, lane) for lane in range(count)}
    torch.cuda.set_device(index)
    major, minor = torch.cuda.get_device_capability(index)
    # ROCm's build of torch says cuda too, and NVIDIA's driver knows nothing of its GPUs.
    limits = [] if torch.version.hip else list(filter(None, map(nvidia.processes_on, used)))
    hardware = f"{torch.cuda.get_device_name(index)} (compute capability {major}.{minor})"
    return hardware, min(limits) * len(used) if limits else None


def is_usable_after(error: BaseException, device: Any) -> bool:
    """Out of memory and cuDNN's refusals leave the context as it was. One small kernel makes sure."""
    import torch

    if not isinstance(error, RuntimeError) or _STICKY.search(str(error)):
        return False
    try:
        torch.cuda.empty_cache()
        return bool(torch.ones(2, device=device).sum().item() == 2)
    except RuntimeError:
        return False
