"""The arguments and options that several commands take."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import fields
from enum import Enum
from pathlib import Path
from typing import Annotated, Any, get_origin

from typer import Argument, Option

from sweep.cases.inline_grid import is_a_grid
from sweep.cases.settings import Settings
from sweep.cli.terminal import Exit
from sweep.model.errors import BadInput, quote

# The options of Settings that a command was given, by name. One that was not given is None.
Given = dict[str, Any]
SAMPLING = ("sample", "sample_seed", "set", "where")
IMPORTING = ("around", "max_elements", "deconv", "dim", "input")
JUDGING = ("atol", "rtol", "strict", "repeat")


def takes(*names: str) -> Callable[[Callable[..., Exit]], Callable[..., Exit]]:
    """The command gets these options of Settings, in the place of its parameter `given`."""

    def decorate(command: Callable[..., Exit]) -> Callable[..., Exit]:
        @functools.wraps(command)
        def with_options(**arguments: Any) -> Exit:
            return command(given={name: arguments.pop(name) for name in names}, **arguments)

        parameters = [
            one.replace(kind=inspect.Parameter.KEYWORD_ONLY)
            for own in inspect.signature(command).parameters.values()
            for one in (map(_parameter, names) if own.name == "given" else [own])
        ]
        vars(with_options)["__signature__"] = inspect.Signature(parameters)
        with_options.__annotations__ = {one.name: one.annotation for one in parameters}
        return with_options

    return decorate


def _parameter(name: str) -> inspect.Parameter:
    (option,) = (one for one in fields(Settings) if one.name == name)
    kind: Any = list[str] if get_origin(option.type) is dict else option.type
    shown = Option(
        *option.metadata["flags"], metavar=option.metadata["metavar"], help=option.metadata["help"]
    )
    annotation = Annotated[kind | None, shown]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


# A grid that was not put in quotes arrives in several words.
Config = Annotated[
    list[str] | None,
    Argument(
        metavar="[CONFIG]",
        help='A grid such as "conv2d size=12,16 kernel=2,3", a TOML file, a file of case lines, an ONNX '
        "model or another file that `sweep import` takes, a folder of captured "
        "tensors, or a shipped config: quick (the default), nightly, deployed, dense, depthwise, layers, "
        "calibration, huge.",
    ),
]
Results = Annotated[
    Path,
    Argument(metavar="RUN", help="The folder of a run, finished or not, or a parquet or CSV file of rows."),
]


def config_of(words: list[str] | None) -> str | None:
    if words and len(words) > 1 and not is_a_grid(" ".join(words)):
        raise BadInput(f"{quote(words[1])} is one argument too many; name one config, and devices with -d")
    return " ".join(words) if words else None


class Formats(Enum):
    table = "table"
    csv = "csv"
    json = "json"


Format = Annotated[Formats, Option(help="A table for people, or rows for programs.")]
Markdown = Annotated[
    Path | None, Option(metavar="FILE", help="Write Markdown that fits a GitHub job summary.")
]
