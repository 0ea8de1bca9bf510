"""Telling what kind of source a file is."""

import itertools
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from sweep.cases.importers.formats import is_binary, why_unread
from sweep.cases.importers.imported import Imported
from sweep.cases.importers.logs import LogReader
from sweep.cases.importers.onnx_model import read_onnx
from sweep.cases.importers.table import TABLE_SUFFIXES, find_delimiter, read_csv, read_parquet, read_workbook
from sweep.cases.importers.trace import is_a_trace, read_trace
from sweep.cases.importers.workbook import is_workbook
from sweep.model.errors import BadInput
from sweep.model.files import lines_of, open_bytes, open_text

_CASE_LINE = re.compile(r"(op\s*=\s*)?conv\w*(\s+\w+\s*=|[123]d$)")
# The first field of a model is its IR version, and the next one its producer, its graph or the like.
# TensorFlow's models start alike with version 1, and Core ML's with any.
_ONNX = re.compile(rb"\x08[\x02-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]")
_COMMENTS_AT_MOST = 10_000
_HEAD = 2**13


def import_file(
    path: Path, deconv: bool = False, dims: Sequence[str] = (), sample: str | None = None
) -> Imported | None:
    """Returns None for a config, and for text with nothing to import."""
    imported, suffix = Imported(), path.suffix.lower()
    try:
        with path.open("rb") as file:
            magic = file.read(4)
    except OSError as error:
        raise BadInput(f"{error.strerror}; name a file that can be read") from None
    is_model = is_onnx(path)
    if (dims or sample) and not is_model:
        raise BadInput(
            f"{'--dim' if dims else '--input'} is for an ONNX file, which this is not; leave it out"
        )
    if is_model:
        read_onnx(path, dims, sample, imported)
    elif magic == b"PAR1":
        read_parquet(path, imported)
    elif magic.startswith(b"PK") and is_workbook(path):
        read_workbook(path, imported)
    elif is_binary(head := _head(path)):
        raise BadInput(why_unread(head, suffix))
    elif is_surely_a_config(path):
        return None
    elif is_a_trace(path):
        read_trace(path, imported)
    elif header := find_delimiter(path):
        read_csv(path, *header, imported)
        # The text around a Markdown table may hold commands and errors.
        if header[1] == "|":
            LogReader(imported, deconv).read(path)
    else:
        LogReader(imported, deconv).read(path)
        if not imported.kinds and (reason := why_unread(head, suffix)):
            raise BadInput(reason)
    if not imported.kinds and suffix in TABLE_SUFFIXES:
        raise BadInput("no row names the keys; add a header such as op,in_channels,out_channels,size,kernel")
    if deconv and "benchdnn problems" not in imported.kinds:
        imported.remarks["--deconv changed nothing: it is for benchdnn's descriptors."] = None
    return imported if imported.kinds else None


def is_onnx(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        suffix = path.suffix.lower()
        return suffix == ".onnx" or (bool(_ONNX.match(file.read(4))) and suffix != ".mlmodel")
    return False


def _head(path: Path) -> bytes:
    with open_bytes(path) as file:
        return file.read(_HEAD)


def is_surely_a_config(path: Path) -> bool:
    if path.suffix.lower() == ".toml":
        return True
    with open_text(path) as file:
        bare = (
            line.partition("#")[0].strip() for line in itertools.islice(lines_of(file), _COMMENTS_AT_MOST)
        )
        return bool(_CASE_LINE.match(next(filter(None, bare), "")))
