"""The end of what a device's processes print."""

import contextlib
import os
import re
import sys

from sweep.devices.user_code import is_users_file

_KEPT_BYTES = 16_384
_SHOWN_CHARACTERS = 1500
_SHOWN_FRAMES = 3
_FRAME = re.compile(r'  File "(.*)", line \S+ in ')
# What faulthandler prints around the stack, and the signal's name says already.
_BOILERPLATE = re.compile(
    r"Fatal Python error: "
    r"(Segmentation fault|Aborted|Bus error|Illegal instruction|Floating.point exception|$)"
    r"|^(Extension modules:|Stack \(most recent call first\)).*",
    re.MULTILINE,
)


class Output:
    """A pipe rather than a file, so that neither a chatty kernel nor a full disk matters."""

    def __init__(self, echo: bool) -> None:
        self.reader, self.writer = os.pipe()
        os.set_blocking(self.reader, False)
        self._echo = echo
        self._kept = b""

    def drain(self) -> None:
        try:
            data = os.read(self.reader, 2**20)
        except BlockingIOError:
            return
        self._kept = (self._kept + data)[-_KEPT_BYTES:]
        if self._echo:
            with contextlib.suppress(OSError):  # the log may be on a full disk
                sys.stderr.buffer.write(data)

    def forget(self) -> None:
        self.drain()
        self._kept = b""

    def tail(self) -> str:
        """Of a Python stack only the user's innermost frames are kept, beside the kernel's last words."""
        self.drain()
        lines, frames = [], 0
        for line in _BOILERPLATE.sub("", self._kept.decode(errors="replace")).splitlines():
            frame = _FRAME.match(line)
            if line.strip() and (not frame or is_users_file(frame[1])):
                frames = frames + 1 if frame else 0
                if frames <= _SHOWN_FRAMES:
                    lines.append(line)
        return "\n".join(lines)[-_SHOWN_CHARACTERS:]
