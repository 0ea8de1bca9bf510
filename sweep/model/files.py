"""Paths as users type them, and text files as users save them."""

import csv
import gzip
import io
import itertools
import json
import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TextIO

from sweep.model.errors import BadInput

_GZIP = b"\x1f\x8b"
_LONGEST_LINE = 2**20


def is_a_file(name: str | os.PathLike[str]) -> bool:
    """The name may be a long text, for which pathlib would raise."""
    return os.path.isfile(expanded(name))  # noqa: PTH113


def expanded(path: str | os.PathLike[str]) -> Path:
    """`~` is the home folder. Like a shell, and unlike pathlib, it leaves `~$layers.xlsx` alone."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


@contextmanager
def open_bytes(path: Path) -> Iterator[gzip.GzipFile | io.BufferedReader]:
    """A gzipped file is unzipped."""
    try:
        with path.open("rb") as raw:
            yield gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(_GZIP) else raw
    except (OSError, EOFError, UnicodeError, zlib.error) as error:
        raise BadInput(
            f"it cannot be read ({getattr(error, 'strerror', None) or error}); check the file"
        ) from None


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Every reader of text uses this. It takes UTF-8, and the UTF-16 that PowerShell and Excel write."""
    with open_bytes(path) as file:
        yield io.TextIOWrapper(file, json.detect_encoding(file.peek(4)), errors="surrogateescape")


def lines_of(file: TextIO) -> Iterator[str]:
    """A line with no end comes in pieces, which keeps memory flat."""
    return iter(partial(file.readline, _LONGEST_LINE), "")


def find_header(
    lines: Iterable[str], is_header: Callable[[list[str]], bool]
) -> tuple[int, str, list[str]] | None:
    """How many lines come before a table's header, its delimiter, and the header's cells."""
    for (number, line), delimiter in itertools.product(enumerate(lines), ",;\t|"):
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        if is_header(cells):
            return number, delimiter, cells
    return None
