"""How the C library hands out memory: poisoned in a worker, and with few system calls."""

import contextlib
import ctypes
from collections.abc import Mapping

from sweep.model.poison import POISON_BYTE

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_PERTURB = -1, -3, -6
# glibc fills with the complement of the lowest byte. A higher bit keeps the value from meaning "off".
PERTURBATION = 0x100 | POISON_BYTE ^ 0xFF
# glibc's cache of small blocks would hand them out untouched. It can only be turned off at start.
_NO_CACHE = "glibc.malloc.tcache_count=0"


def without_malloc_cache(environment: Mapping[str, str]) -> dict[str, str]:
    tunables = filter(None, [_NO_CACHE, environment.get("GLIBC_TUNABLES")])
    return {**environment, "GLIBC_TUNABLES": ":".join(tunables)}


def poison_fresh_memory() -> None:
    _set(M_PERTURB, PERTURBATION)


def keep_freed_memory() -> None:
    """As much as glibc comes to keep by itself, but only after it has met a block that large."""
    _set(M_MMAP_THRESHOLD, 2**25)
    _set(M_TRIM_THRESHOLD, 2**26)


def _set(option: int, value: int) -> None:
    """Does nothing without glibc."""
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).mallopt(option, value)
