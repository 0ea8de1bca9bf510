"""Facts about this machine that can change a kernel's results."""

import os
import platform
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path

SCRATCH = "SWEEP_SCRATCH"
# The number of the lane that a device's process serves.
LANE = "SWEEP_LANE"
_LIBRARY_SWITCHES = re.compile(
    r"(ONEDNN|DNNL)_(MAX_CPU_ISA|DEFAULT_FPMATH_MODE)|ATEN_CPU_CAPABILITY|MKL_CBWR|(FBGEMM|MKL)_ENABLE_INSTRUCTIONS"
    r"|NVIDIA_TF32_OVERRIDE|TORCH_ALLOW_TF32_CUBLAS_OVERRIDE|TORCH_CUDNN_V8_API_DISABLED"
    r"|TORCH_CUDNN_USE_HEURISTIC_MODE_B|CUDNN_ERRATA_JSON_FILE|CUDNN_CONV_WSCAP_DBG"
    r"|XLA_FLAGS|XLA_(USE|DOWNCAST)_(BF16|FP16)|LIBTPU_INIT_ARGS"
    r"|MIOPEN_\w+|ZE_AFFINITY_MASK|ZE_FLAT_DEVICE_HIERARCHY|ONEAPI_DEVICE_SELECTOR"
)
# The widest first, each with its flag in /proc/cpuinfo.
_INSTRUCTION_SETS = {"AVX512": "avx512bw", "AVX2": "avx2", "AVX": "avx", "SSE41": "sse4_1"}


def processor() -> str:
    return _cpuinfo("model name") or platform.processor() or platform.machine()


def has_instructions(name: str) -> bool:
    return _INSTRUCTION_SETS[name] in _cpuinfo("flags").split()


def onednn_instruction_set() -> str | None:
    """The widest that this x86 processor has and that ONEDNN_MAX_CPU_ISA allows. None on any other."""
    cap = os.environ.get("ONEDNN_MAX_CPU_ISA", os.environ.get("DNNL_MAX_CPU_ISA"))
    present = list(filter(has_instructions, _INSTRUCTION_SETS))
    # A cap such as AVX2_VNNI adds to its family, and one that oneDNN does not know caps nothing.
    family = (cap or "").upper().partition("_")[0]
    return family if family in present else next(iter(present), None)


def saturates_int8() -> bool:
    """Whether this is an x86 processor without VNNI, or one on which a library's switch leaves it out."""
    flags = _cpuinfo("flags").split()
    caps = [
        value.upper()
        for name, value in library_switches().items()
        if name.endswith("_ISA") or name.startswith("FBGEMM")
    ]
    is_capped = any(cap in ("SSE41", "AVX", "AVX2", "AVX512", "AVX512_CORE") for cap in caps)
    return "sse4_1" in flags and (is_capped or not {"avx512_vnni", "avx_vnni"} & {*flags})


def _cpuinfo(field: str) -> str:
    path = Path("/proc/cpuinfo")
    found = re.search(rf"^{field}\s*: (.+)$", path.read_text(), re.MULTILINE) if path.exists() else None
    return found[1] if found else ""


def library_switches() -> dict[str, str]:
    """The environment variables that change which kernels run."""
    return {
        name: value.strip() for name, value in sorted(os.environ.items()) if _LIBRARY_SWITCHES.fullmatch(name)
    }


def keep_temporary_files_private() -> None:
    """Point compilers at the folder that the runner removes with this process, if there is one."""
    if scratch := os.environ.get(SCRATCH):
        Path(scratch).mkdir(mode=0o700, exist_ok=True)
        os.environ["TMPDIR"] = tempfile.tempdir = scratch


def script_environment(flags: Mapping[str, str], settings: Mapping[str, str]) -> list[str]:
    """The lines of a repro script that set the library's environment switches as they were in the run."""
    variables = {name: value for name, value in flags.items() if name not in settings}
    return ["import os", "", f"os.environ.update({variables!r})"] if variables else []
