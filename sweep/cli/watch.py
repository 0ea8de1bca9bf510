"""With `--in-process` a kernel can end the command with any exit code, 0 among them."""

import contextlib
import ctypes
import os
import signal
import sys
from collections.abc import Iterator
from pathlib import Path

from sweep.cli.terminal import Exit

_SIGNAL_AT_THE_PARENTS_DEATH = 1


@contextlib.contextmanager
def watched() -> Iterator[None]:
    """The block runs in a child, and this process stays only to see that it reaches its end."""
    status = Path("/proc/self/status")
    # A debugger would stay with the parent, and it shows an exit itself.
    if not status.exists() or "TracerPid:\t0\n" not in status.read_text():
        yield
        return
    reader, writer = os.pipe()
    if child := os.fork():
        os.close(writer)
        sys.exit(_exit_code_of(child, reader))
    ctypes.CDLL(None).prctl(_SIGNAL_AT_THE_PARENTS_DEATH, signal.SIGKILL)
    try:
        yield
    finally:
        os.write(writer, b"end")


def _exit_code_of(child: int, reader: int) -> int:
    from sweep.runner.child import describe_exit

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the terminal sends it to both
    signal.signal(signal.SIGTERM, lambda number, _: os.kill(child, number))
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    os.set_blocking(reader, False)
    with contextlib.suppress(BlockingIOError):
        if os.read(reader, 1) and code >= 0:
            return code
    print(f"FAILED: the kernel ended the command, which {describe_exit(code)} before its verdict", flush=True)
    return Exit.FAILED
