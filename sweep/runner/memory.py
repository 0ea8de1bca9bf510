"""The memory of lanes and workers: poisoning it, keeping it cheap, and measuring it."""

import contextlib
import ctypes
import gc
import mmap
import os
from collections.abc import Mapping
from pathlib import Path

from sweep.model.job import POISON_BYTE

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX, M_PERTURB = -1, -3, -4, -6
# glibc fills with the complement of the lowest byte. A higher bit keeps the value from meaning "off".
PERTURBATION = 0x100 | POISON_BYTE ^ 0xFF
# glibc's cache of small blocks would hand them out untouched. It can only be turned off at start.
_NO_CACHE = "glibc.malloc.tcache_count=0"
# The faults of small pages would take half of a large case's time.
_HUGE_PAGES = "glibc.malloc.hugetlb=1"
# The next graph would only take this much from the system again.
_HOLES_BYTES = 2**26


def with_malloc_tuned(environment: Mapping[str, str], for_kernels: bool = True) -> dict[str, str]:
    tunables = filter(None, [_NO_CACHE * for_kernels, _HUGE_PAGES, environment.get("GLIBC_TUNABLES")])
    return {**environment, "GLIBC_TUNABLES": ":".join(tunables)}


def poison_fresh_memory(on: bool = True) -> None:
    _set(M_PERTURB, PERTURBATION if on else 0)


def keep_freed_memory() -> None:
    """Set the limits that glibc would reach by itself only after it had met a large block."""
    _set(M_MMAP_THRESHOLD, 2**25)
    _set(M_TRIM_THRESHOLD, 2**26)


def keep_large_blocks() -> None:
    """For a lane, which would else take each large array from the system anew."""
    _set(M_MMAP_MAX, 0)
    _set(M_TRIM_THRESHOLD, 2**30)


def return_freed_memory(needed: int) -> int:
    """A compiler's threads leave holes all over their heaps, which glibc does not give back by itself.

    `needed` is what the last call returned: the bytes that the process held without holes.
    """
    if private_bytes(os.getpid()) < needed + _HOLES_BYTES:
        return needed
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
    return private_bytes(os.getpid())


def collect_garbage_rarely() -> None:
    """A chunk's rows live until it is done, and Python would walk them again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


def private_bytes(pid: int) -> int:
    """What a process holds in memory, without the pages of files. 0 where the system does not tell."""
    try:
        _, resident, of_files, *_ = map(int, Path(f"/proc/{pid}/statm").read_text().split())
    except (OSError, ValueError):
        return 0
    return (resident - of_files) * mmap.PAGESIZE


def _set(option: int, value: int) -> None:
    """Does nothing without glibc."""
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).mallopt(option, value)
