"""The options of a run, which a config, the command line and the Python API all may set."""

import copy
import math
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from sweep.model.errors import BadInput, located, quote
from sweep.model.files import expanded
from sweep.model.keys import AXIS_KEYS
from sweep.model.shard import Shard


def combine(config: Mapping[str, Any], given: Mapping[str, Any]) -> "Settings":
    """What is given wins over the config, but `set`, `where` and `also` add to the config's."""
    added = {
        "set": {**config.get("set", {}), **given.get("set", {})},
        **{name: [*config.get(name, []), *given.get(name, [])] for name in ("where", "also")},
    }
    return Settings(**{**config, **given, **added})


def read_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Check the options of a command or a call. One that is None or an empty list was not given."""
    given = {}
    for name, value in options.items():
        if (value := _plain(value)) not in (None, [], {}):
            with located(f"--{'device' if name == 'devices' else name.replace('_', '-')} {quote(value)}"):
                given[name] = read_option(name, value)
    return given


def read_option(name: str, value: object) -> Any:
    return _READERS[name](value)


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy's and pandas' arrays and numbers
        return value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _checked(accepts: Callable[[Any], bool], cure: str) -> Callable[[Any], Any]:
    def read(value: object) -> Any:
        if not accepts(value):
            raise BadInput(f"use {cure}")
        return value

    return read


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < math.inf


def _is_text(value: object) -> bool:
    return isinstance(value, str) and value.strip() != "" and "\0" not in value


def texts(value: Any) -> list[str]:
    items = list(value) if isinstance(value, list | tuple) else [value]
    if not items or not all(map(_is_text, items)):
        raise BadInput("use text in quotes, or a list of such texts, and none of them empty")
    return items


def paths(value: Any, folder: Path = Path()) -> list[str]:
    return [str((folder / expanded(text)).absolute()) for text in texts(value)]


def _storable(key: str, item: object) -> object:
    """As it will read back from a manifest. A tuple is one value for each axis, as in PyTorch."""
    if isinstance(item, tuple) and key in AXIS_KEYS:
        return "x".join(map(str, item))
    if isinstance(item, list | tuple | range):
        return [_storable(key, one) for one in item]
    return _plain(item)


def _assignments(value: object) -> dict[str, Any]:
    if isinstance(value, dict):
        return {key: _storable(key, item) for key, item in value.items()}
    assignments = {}
    for text in texts(value):
        key, equals, written = (part.strip() for part in text.partition("="))
        if not equals or not written:
            raise BadInput(f"{quote(text)} is not KEY=VALUE; write it as in fill=ones")
        if key in assignments:
            raise BadInput(f"{key} is set twice; list its values once, as in dtype=float16,float32")
        assignments[key] = written
    return assignments


def _dimensions(value: object) -> list[str]:
    if isinstance(value, dict):
        return [f"{name}={size}" for name, size in value.items()]
    return texts(str(value) if type(value) is int else value)


_COUNT = _checked(lambda value: type(value) is int and value > 0, "a whole number from 1 up")
_TOLERANCE = _checked(_is_number, "a number from 0 up")
FLAG = _checked(lambda value: isinstance(value, bool), "true or false")
TEXT = _checked(_is_text, "text in quotes, not empty")
SECONDS = _checked(lambda value: _is_number(value) and value > 0, "a number of seconds above 0")
SHARE = _checked(lambda value: _is_number(value) and value > 0, "a number above 0")
_PERCENT = _checked(lambda value: _is_number(value) and value <= 100, "a percentage from 0 to 100")
_SEED = _checked(lambda value: type(value) is int and value >= 0, "a whole number from 0 up")
_ADDRESS = _checked(
    lambda value: isinstance(value, str) and bool(re.fullmatch(r"local|auto|[^\s/]+:[0-9]{1,5}", value)),
    "HOST:PORT of the cluster's head, auto for the cluster that this machine is in, or local",
)


def _option(read: Callable[[Any], Any], default: Any = None) -> Any:
    return field(default_factory=lambda: copy.copy(default), metadata={"read": read})


@dataclass(frozen=True)
class Settings:
    devices: list[str] = _option(texts, [])
    default_devices: list[str] = _option(texts, [])
    baseline: str | None = _option(TEXT)
    out: str | None = _option(TEXT)
    jobs: int | None = _option(_COUNT)
    sample: int | None = _option(_COUNT)
    sample_seed: int = _option(_SEED, 0)
    set: dict[str, Any] = _option(_assignments, {})
    where: list[str] = _option(texts, [])
    timeout: float | None = _option(SECONDS)
    atol: float | None = _option(_TOLERANCE)
    rtol: float | None = _option(_TOLERANCE)
    strict: bool = _option(FLAG, False)
    repeat: int = _option(_COUNT, 1)
    resume: bool = _option(FLAG, False)
    known: list[str] = _option(texts, [])
    no_known: bool = _option(FLAG, False)
    also: list[str] = _option(paths, [])
    shard: str = _option(lambda value: str(Shard.parse(value)), "1/1")
    around: bool = _option(FLAG, False)
    max_elements: int | None = _option(_COUNT)
    deconv: bool = _option(FLAG, False)
    dim: list[str] = _option(_dimensions, [])
    input: str | None = _option(TEXT)
    no_csv: bool = _option(FLAG, False)
    ray: str | None = _option(_ADDRESS)
    require_checked: float | None = _option(_PERCENT)
    fail_fast: bool = _option(FLAG, False)
    supported: bool = _option(FLAG, False)


_READERS = {option.name: option.metadata["read"] for option in fields(Settings)}
NAMES = tuple(_READERS)
