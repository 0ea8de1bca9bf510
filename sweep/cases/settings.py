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
    """The item as it will read back from a manifest. A tuple is one value for each axis, as in PyTorch."""
    from sweep.model.keys import AXIS_KEYS  # `sweep --help` need not wait for NumPy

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


def _shard(value: object) -> str:
    return str(Shard.parse(value))


def _dimensions(value: object) -> list[str]:
    if isinstance(value, dict):
        return [f"{name}={size}" for name, size in value.items()]
    return texts(str(value) if type(value) is int else value)


COUNT = _checked(lambda value: type(value) is int and value > 0, "a whole number from 1 up")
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


def _option(read: Callable[[Any], Any], default: Any, metavar: str | None, help: str, *flags: str) -> Any:
    """`read` checks a value from anywhere, and the rest is for the command line."""
    metadata = {"read": read, "metavar": metavar, "help": help, "flags": flags}
    return field(default_factory=lambda: copy.copy(default), metadata=metadata)


def _flag(name: str, help: str) -> Any:
    return _option(FLAG, False, None, help, name)


@dataclass(frozen=True)
class Settings:
    """The one definition of the options, from which the commands and `sweep.run` take theirs."""

    devices: list[str] = _option(
        texts,
        [],
        "DEVICE",
        "Devices and their options, as in cpu,onednn=off,xla or my_kernel.py. "
        "Default: those of cpu, cuda and xla that are present.",
        *("--device", "-d"),
    )
    default_devices: list[str] = _option(texts, [], None, "Only a config has this.")
    baseline: str | None = _option(
        TEXT, None, "DEVICE", "The device that the others are also compared with. Default: the first."
    )
    out: str | None = _option(
        TEXT, None, "DIR", "Where the results go. Default: a new folder under results/."
    )
    jobs: int | None = _option(
        COUNT, None, "N", "How many cases are checked at once. Default: one for each core.", "--jobs", "-j"
    )
    ray: str | None = _option(
        _ADDRESS, None, "ADDRESS", "Run on a Ray cluster: HOST:PORT, auto, or local for a new one."
    )
    no_csv: bool = _flag("--no-csv", "Write only results.parquet, without results.csv.")
    sample: int | None = _option(
        COUNT, None, "N", "Take N cases that cover the pairs of values, then the triples."
    )
    sample_seed: int = _option(_SEED, 0, "N", "Take another sample. Default: 0.")
    supported: bool = _flag("--supported", "Fill the sample with cases that all the devices support.")
    set: dict[str, Any] = _option(
        _assignments, {}, "KEY=VALUE", "Replace a key in every case, as in dtype=float16,bfloat16.", "--set"
    )
    where: list[str] = _option(texts, [], "EXPR", 'Keep the cases for which this holds, as in "stride > 1".')
    also: list[str] = _option(paths, [], "FILE", "Add these case lines after any sampling and filtering.")
    shard: str = _option(
        _shard, "1/1", "I/N", "Take part I of N, counted from 1; `sweep merge` joins the parts."
    )
    around: bool = _flag("--around", "Add each case's neighbours: one key a step up or down.")
    max_elements: int | None = _option(
        COUNT, None, "N", "Cut batch and size until input and output have at most N elements."
    )
    deconv: bool = _flag("--deconv", "Read bare benchdnn descriptors as transposed ops.")
    dim: list[str] = _option(
        _dimensions, [], "[NAME=]N", "The size of an ONNX model's dynamic dimension, or of all but the batch."
    )
    input: str | None = _option(
        TEXT, None, "FILE.npz", "Inputs for an ONNX model, by name. Default: plausible ones are made up."
    )
    timeout: float | None = _option(
        SECONDS, None, "SECONDS", "The time limit for one case. Default: 30 s, and more for a large case."
    )
    atol: float | None = _option(
        _TOLERANCE, None, "X", "Judge by this absolute tolerance instead of the rounding bounds."
    )
    rtol: float | None = _option(
        _TOLERANCE, None, "X", "Judge by this relative tolerance instead of the rounding bounds."
    )
    strict: bool = _flag("--strict/--no-strict", "Fail on `imprecise` in every dtype.")
    repeat: int = _option(COUNT, 1, "N", "Run each case N times; the worst verdict stands. Default: 1.")
    fail_fast: bool = _flag("--fail-fast", "Stop at the first failure. The run can be resumed.")
    require_checked: float | None = _option(
        _PERCENT, None, "PERCENT", "Exit with 3 if a device checks less than this share of its tensors."
    )
    known: list[str] = _option(
        texts, [], "FILE", "Rules for failures that do not fail the run, beside the config's own."
    )
    no_known: bool = _flag("--no-known", "Drop the config's own rules.")
    resume: bool = _flag("--resume", "Go on with the run in --out, or in the folder given as CONFIG.")


_READERS = {option.name: option.metadata["read"] for option in fields(Settings)}
NAMES = tuple(_READERS)
