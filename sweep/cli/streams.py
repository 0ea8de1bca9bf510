"""Standard streams that are closed or full must not cost a run."""

import contextlib
import io
import os
import sys
from typing import Any

_NAMES = ("stdin", "stdout", "stderr")


class _Forgiving(io.FileIO):
    def write(self, data: Any) -> int:
        with contextlib.suppress(OSError):
            return super().write(data)
        return len(data)


def prepare_streams() -> None:
    for descriptor, name in enumerate(_NAMES):
        if getattr(sys, name) is None:
            # Or the next file that is opened would take its number, and get what a library prints.
            discard(descriptor)
            setattr(sys, name, os.fdopen(descriptor, "w" if descriptor else "r", closefd=False))
    # Progress and messages are lost on a full disk, and the work goes on.
    raw = _Forgiving(sys.stderr.fileno(), "w", closefd=False)
    sys.stderr = io.TextIOWrapper(raw, sys.stderr.encoding, "backslashreplace", write_through=True)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]


def discard(descriptor: int) -> None:
    """Point it at the null device."""
    os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    os.set_inheritable(descriptor, True)
