"""The command that runs a row's case again."""

import re
import shlex
from collections.abc import Mapping
from typing import Any

from sweep.model.layers import layer_names, some_layers
from sweep.model.line import needs_own_tensors
from sweep.model.text import one_line, shorten
from sweep.store.manifest import Manifest

WIDTH = 160


def case_options(label: str, manifest: Manifest | None) -> str:
    """What follows the line, so that it is judged as in the run."""
    if not manifest:
        return f"-d {shlex.quote(label)}"
    judging, options = manifest.judging, ["-d", manifest.device(label).argument]
    for name in ("atol", "rtol", "timeout"):
        if (value := getattr(judging, name)) is not None:
            options += [f"--{name}", str(value)]
    if judging.strict:
        options.append("--strict")
    if judging.repeat > 1:
        options += ["--repeat", str(judging.repeat)]
    return shlex.join(options)


def case_command(row: Mapping[str, Any], manifest: Manifest | None) -> str:
    """A run keeps no tensors of a model, so one of its layers has a command only once it is explained."""
    data = ""
    if needs_own_tensors(row["case"]):
        if manifest and (manifest.network or manifest.solution) and "data" not in row:
            return ""
        data = f" --data {shlex.quote(row.get('data') or _file_of(row, manifest))}"
    return f"sweep case {quote_line(row['case'])}{data} {case_options(row['device'], manifest)}"


def _file_of(row: Mapping[str, Any], manifest: Manifest | None) -> str:
    """In a run of a folder, each layer's name ends in that of its file."""
    layers, path = layer_names(row.get("layers") or ""), manifest and manifest.config.path
    return f"{path}/{layers[0].rpartition(' in ')[2]}" if layers and path else path or "FILE.npz"


def quote_line(line: str) -> str:
    """A line of ours needs only double quotes, but one from an edited file may hold anything."""
    return f'"{line}"' if re.fullmatch(r"[\w =+-]+", line) else shlex.quote(line)


def example_lines(row: Mapping[str, Any], manifest: Manifest | None, was: str = "") -> list[str]:
    """The command, and a comment on the row's verdict."""
    layers = f" of layer {some_layers(layer_names(row['layers']))} is" if row.get("layers") else ""
    comment = (
        f"# {row['tensor']}{layers} {was}{row['status']}{': ' if row['message'] else ''}{row['message']}"
    )
    return [f"  {case_command(row, manifest) or row['case']}", f"    {shorten(one_line(comment), WIDTH - 4)}"]
