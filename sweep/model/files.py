"""Paths as users type them, and text files as users save them."""

import codecs
import gzip
import io
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TextIO

from sweep.model.errors import BadInput

_GZIP = b"\x1f\x8b"
_LONGEST_LINE = 2**20


def expanded(path: str | os.PathLike[str]) -> Path:
    """With `~` as the home folder. Like a shell, and unlike pathlib, it leaves `~$layers.xlsx` alone."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    try:
        with path.open("rb") as raw:
            file = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(_GZIP) else raw
            # Windows PowerShell's `>` and Excel's "Unicode text" write UTF-16.
            wide = file.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            yield io.TextIOWrapper(file, "utf-16" if wide else "utf-8-sig", errors="surrogateescape")
    except (OSError, EOFError, UnicodeError, zlib.error) as error:
        raise BadInput(
            f"it cannot be read ({getattr(error, 'strerror', None) or error}); check the file"
        ) from None


def lines_of(file: TextIO) -> Iterator[str]:
    """A line with no end comes in pieces, which keeps memory flat."""
    return iter(partial(file.readline, _LONGEST_LINE), "")
