"""What NVIDIA's driver says of a GPU, whichever library uses it. Asking starts CUDA, so only workers may."""

import ctypes
from typing import NamedTuple

# The compute capability from which a GPU has TF32.
FIRST_WITH_TF32 = (8, 0)
# A context with cuDNN's kernels and workspace takes up to a third of this. The rest is for large cases.
_BYTES_A_PROCESS = 3 * 2**30
# Processes take turns on a GPU, so more of them only keep the processor's side busy.
_MOST_PROCESSES = 8
# The driver's numbers for these attributes.
COMPUTE_MODE, MAJOR, MINOR = 20, 75, 76
# And for these errors.
_ONLY_A_STUB, _NO_DEVICE = 34, 100


class Gpu(NamedTuple):
    name: str
    capability: tuple[int, int]
    memory: int
    is_exclusive: bool


def has_a_gpu_or_a_fault() -> bool:
    """It is False only where there is no driver, or the driver says that there is no GPU."""
    try:
        return ctypes.CDLL("libcuda.so.1").cuInit(0) not in (_ONLY_A_STUB, _NO_DEVICE)
    except OSError:
        return False


def ask_driver(index: int = 0) -> Gpu | None:
    """Returns None without the driver, or without such a GPU. It opens no context."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    device, memory, name = ctypes.c_int(), ctypes.c_size_t(), ctypes.create_string_buffer(256)
    if driver.cuInit(0) or driver.cuDeviceGet(ctypes.byref(device), index):
        return None
    driver.cuDeviceGetName(name, len(name), device)
    driver.cuDeviceTotalMem_v2(ctypes.byref(memory), device)
    values = {attribute: ctypes.c_int() for attribute in (COMPUTE_MODE, MAJOR, MINOR)}
    for attribute, value in values.items():
        driver.cuDeviceGetAttribute(ctypes.byref(value), attribute, device)
    mode, major, minor = (value.value for value in values.values())
    return Gpu(name.value.decode(errors="replace"), (major, minor), memory.value, is_exclusive=mode != 0)


def processes_on(index: int = 0) -> int | None:
    """How many may hold this GPU at once. It goes by the whole memory, as the answer must not vary."""
    if (gpu := ask_driver(index)) is None:
        return None
    return 1 if gpu.is_exclusive else max(1, min(gpu.memory // _BYTES_A_PROCESS, _MOST_PROCESSES))
