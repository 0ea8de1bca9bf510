"""Facts about this machine that can change a kernel's results."""

import os
import platform
import re
from pathlib import Path

_LIBRARY_SWITCHES = re.compile(
    r"(ONEDNN|DNNL)_(MAX_CPU_ISA|DEFAULT_FPMATH_MODE)|ATEN_CPU_CAPABILITY|MKL_CBWR"
    r"|NVIDIA_TF32_OVERRIDE|TORCH_ALLOW_TF32_CUBLAS_OVERRIDE|TORCH_CUDNN_V8_API_DISABLED"
    r"|XLA_FLAGS|XLA_(USE|DOWNCAST)_(BF16|FP16)|LIBTPU_INIT_ARGS"
)


def processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    found = (
        re.search(r"^model name\s*: (.+)$", cpuinfo.read_text(), re.MULTILINE) if cpuinfo.exists() else None
    )
    return found[1] if found else platform.processor() or platform.machine()


def library_switches() -> dict[str, str]:
    """The environment variables that change which kernels run."""
    return {
        name: value.strip() for name, value in sorted(os.environ.items()) if _LIBRARY_SWITCHES.fullmatch(name)
    }
