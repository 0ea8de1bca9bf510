"""Reading the value of `backward=`."""

from pathlib import Path

from sweep.model.errors import BadInput, quote
from sweep.model.paths import expanded

BACKWARD = "backward"
DECOMPOSED = "decomposed"


def read_backward(written: str) -> str | None:
    """None for the default, which is the device's own gradients."""
    if written.lower() in ("own", DECOMPOSED):
        return DECOMPOSED if written.lower() == DECOMPOSED else None
    source, _, name = written.rpartition(":")
    if not name.isidentifier() or not (
        source.endswith(".py") or all(map(str.isidentifier, source.split(".")))
    ):
        cure = f"use own, {DECOMPOSED}, MODULE:FUNCTION or FILE.py:FUNCTION"
        raise BadInput(f"{quote(written)} is no value for {BACKWARD}; {cure}")
    return written


def located_backward(value: str, folder: Path) -> str:
    """With the full path of its file, if it names one."""
    source, _, name = value.rpartition(":")
    if not source.endswith(".py"):
        return value
    path = (folder / expanded(source)).absolute()
    if not path.is_file():
        raise BadInput(f"{BACKWARD}={value}: there is no file {path}; check the path")
    return f"{path}:{name}"
