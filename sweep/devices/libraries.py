"""The shared libraries behind a user's file, whose hashes tell one build of a kernel from the next."""

import hashlib
import os
import re
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

_MAPPED = re.compile(rb"^\S+ ..x. \S+ \S+ \S+ +(/.*)$", re.MULTILINE)
_GPU_DRIVERS = ("libcuda.", "libhsa-runtime", "libze_loader")
_QUOTED = re.compile(rb"""["']([^"'\n\0]{1,200}\.(?:so[.0-9]*|dylib))["']""")
# The manifest knows these by their packages' versions.
_ENVIRONMENT = ("/lib", "/usr/lib", f"{Path(os.__file__).parent}/", f"{sys.prefix}/lib/python")


def loaded_libraries() -> set[Path]:
    """The set is empty where the system does not tell."""
    maps = Path("/proc/self/maps")
    return {Path(os.fsdecode(path)) for path in _MAPPED.findall(maps.read_bytes() if maps.exists() else b"")}


def holds_a_gpu_driver() -> bool:
    """Such a process cannot be forked."""
    return any(path.name.startswith(_GPU_DRIVERS) for path in loaded_libraries())


def named_libraries(source: Path) -> set[Path]:
    """The libraries in quotes in a file, which may load them only when it is first called."""
    names = map(os.fsdecode, _QUOTED.findall(source.read_bytes()))
    return {(folder / name).resolve() for name in names for folder in (source.parent, Path())}


def hash_libraries(paths: Iterable[Path], home: Path, loaded_at: float) -> dict[str, str]:
    """The keys are bare names, so that a build in another folder or on another machine can be the same."""
    hashes: dict[str, str] = {}
    for path in sorted(paths):
        if path.is_file() and _is_the_users(path) and not _is_scratch(path, home, loaded_at):
            earlier = hashes.get(path.name, "").encode()
            hashes[path.name] = hashlib.sha256(earlier + path.read_bytes()).hexdigest()
    return hashes


def _is_the_users(path: Path) -> bool:
    in_conda = path.parent == Path(sys.prefix, "lib") and Path(sys.prefix, "conda-meta").is_dir()
    return not (str(path).startswith(_ENVIRONMENT) or "site-packages" in path.parts or in_conda)


def _is_scratch(path: Path, home: Path, loaded_at: float) -> bool:
    """What a file compiles afresh in each process has another name, or other bytes, each time."""
    is_temporary = path.is_relative_to(tempfile.gettempdir()) and not path.is_relative_to(home)
    return is_temporary and path.stat().st_mtime >= loaded_at
