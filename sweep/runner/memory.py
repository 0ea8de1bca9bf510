"""Making the C library poison the memory that it hands out."""

import contextlib
import ctypes
from collections.abc import Mapping

from sweep.model.poison import POISON_BYTE

M_PERTURB = -6
# glibc fills with the complement of the lowest byte. A higher bit keeps the value from meaning "off".
PERTURBATION = 0x100 | POISON_BYTE ^ 0xFF
# glibc's cache of small blocks would hand them out untouched. It can only be turned off at start.
_NO_CACHE = "glibc.malloc.tcache_count=0"


def without_malloc_cache(environment: Mapping[str, str]) -> dict[str, str]:
    tunables = filter(None, [_NO_CACHE, environment.get("GLIBC_TUNABLES")])
    return {**environment, "GLIBC_TUNABLES": ":".join(tunables)}


def poison_fresh_memory() -> None:
    """Does nothing without glibc."""
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).mallopt(M_PERTURB, PERTURBATION)
