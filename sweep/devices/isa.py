"""`isa=`: capping the x86 instruction set, so that one machine runs the kernels of older ones."""

import os
from collections.abc import Mapping

from sweep.devices import host
from sweep.devices.base import Absent, Option

ISA = Option("isa", ("native", "avx512", "avx2", "sse41"), "the widest instruction set to use")
# Plain AVX-512 is without VNNI and bfloat16. FBGEMM has no kernels below AVX2.
_ONEDNN = {"ONEDNN_MAX_CPU_ISA": ("AVX512_CORE", "AVX2", "SSE41")}
_SWITCHES: dict[str, Mapping[str, tuple[str, ...]]] = {
    "onednn": _ONEDNN,
    "torch": {
        **_ONEDNN,
        "ATEN_CPU_CAPABILITY": ("avx512", "avx2", "default"),
        "MKL_ENABLE_INSTRUCTIONS": ("AVX512", "AVX2", "SSE4_2"),
        "FBGEMM_ENABLE_INSTRUCTIONS": ("AVX512", "AVX2", "AVX2"),
    },
    "xla": {"XLA_FLAGS": tuple(f"--xla_cpu_max_isa={name}" for name in ("AVX512", "AVX2", "SSE4_2"))},
}


def cap_instructions(library: str, settings: Mapping[str, str]) -> None:
    """Before the library is imported, since each reads its switch only once."""
    if (isa := settings.get(ISA.name, ISA.default)) == ISA.default:
        return
    if not host.has_instructions(isa.upper()):
        raise Absent(f"this processor lacks {isa}; use a machine that has it, or leave out isa=")
    for name, values in _SWITCHES.get(library, {}).items():
        others = os.environ.get(name, "").split() if name == "XLA_FLAGS" else []
        os.environ[name] = " ".join(dict.fromkeys([*others, values[ISA.choices.index(isa) - 1]]))
