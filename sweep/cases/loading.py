"""From what a user names, be it a config, a model, a log or a table, to its cases."""

import shutil
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from sweep.cases.config import (
    DEFAULT_CONFIG,
    Config,
    Source,
    parse_config,
    read_file,
    read_source,
    shipped_configs,
)
from sweep.cases.importers.descriptor import DESCRIPTOR
from sweep.cases.importers.imported import Imported
from sweep.cases.importers.miopen import commands_in
from sweep.cases.importers.recognise import import_file, is_surely_a_config
from sweep.cases.plan import Plan
from sweep.cases.sampling.sample import Admission
from sweep.cases.scaling import activations, reshaped
from sweep.cases.settings import Settings, combine, read_options
from sweep.model.case import Case
from sweep.model.errors import BadInput, IncompleteRun, located, quote
from sweep.model.files import expanded, is_a_file
from sweep.model.layers import layers_text, with_layers
from sweep.model.text import counted, printable, shorten
from sweep.model.twins import naming_its_fill

_KINDS = "an ONNX file, a log or a trace, benchdnn's problems, a cuDNN error, HLO, a table or case lines"


def load_config(name: str, given: Mapping[str, Any]) -> Config:
    return _read(expanded(name), name, given) if is_a_file(name) else parse_config(read_source(name))


def _read(path: Path, name: str, given: Mapping[str, Any]) -> Config:
    with located(name):
        imported = import_file(path, given.get("deconv", False), given.get("dim", []), given.get("input"))
    if imported:
        return config_of(imported, name)
    try:
        return parse_config(read_file(path, name, _KINDS))
    except BadInput as error:
        if is_surely_a_config(path):
            raise
        raise BadInput(f"{error}\nIt was read as a config, as it is none of these: {_KINDS}") from None


def config_of(imported: Imported, name: str) -> Config:
    """Its source is the case lines, which a run keeps, so that resuming does not need the file."""
    kinds = " and ".join(imported.kinds)
    if not imported.cases:
        raise BadInput(
            "\n".join([f"{name}: it holds {kinds}, but no convolution to check", *imported.notes()])
        )
    convolutions = counted(imported.counts()["problems"], "convolution")
    found = f"{counted(len(imported.cases), 'distinct case')} among {convolutions}"
    lines = {case: naming_its_fill(case.line) for case in imported.with_a_fill}
    text = "\n".join(
        with_layers(lines.get(case, case.line), layers_text(names)) for case, names in imported.cases.items()
    )
    notes = [f"Read {name} as {kinds}: {found}.", *imported.notes()]
    return Config(
        Source(name, text),
        list(imported.cases),
        imported.with_a_fill,
        notes=notes,
        imported=imported.counts(),
    )


def make_plan(
    config: str | None, options: Mapping[str, Any], is_supported: Admission = None
) -> tuple[str, Settings, Plan]:
    """The config's name, the settings and the plan."""
    given = read_options(options)
    parsed = load_config(DEFAULT_CONFIG if config is None else config, given)
    settings = combine(parsed.options, given)
    plan = Plan(parsed, settings, is_supported)
    for note in parsed.notes:
        print(printable(note), file=sys.stderr)
    return parsed.source.name, settings, plan


def import_source(name: str, options: Mapping[str, Any]) -> tuple[dict[Case, str], list[str]]:
    """The distinct cases with the names of their layers, and notes on them."""
    given = read_options(options)
    with ExitStack() as stack:
        config = _config(name, given, stack)
    listed = Plan(config, combine(config.options, {}), has_twins=False) if config.grids else config.cases
    limit = given.get("max_elements")
    layers = config.layers
    cases: dict[Case, list[str]] = {}
    for one in listed:
        for case in reshaped([one], given.get("around", False), limit):
            cases.setdefault(case, []).extend(layers.get(one, ()))
    notes = [*config.notes]
    if given.get("around") or limit:
        change = "their neighbours" if given.get("around") else "the cuts"
        notes.append(f"With {change}: {counted(len(cases), 'case')}.")
    if limit and (over := sum(activations(case) > limit for case in cases)):
        notes.append(f"Over {limit:,} elements even at their smallest: {counted(over, 'case')}.")
    return {case: layers_text(names) for case, names in cases.items()}, notes


def _config(name: str, given: Mapping[str, Any], stack: ExitStack) -> Config:
    path = _path(name, stack)
    if path is None:
        return parse_config(read_source(name))
    return _read(path, "standard input" if name == "-" else shorten(name, 200), given)


def _path(name: str, stack: ExitStack) -> Path | None:
    """A regular file, which can be read twice. None for a shipped config."""
    is_text = any(map(DESCRIPTOR.fullmatch, name.split())) or bool(commands_in(name))
    path = expanded(name)
    if not is_text and path.is_dir():
        if not (path / "results.parquet").is_file():
            raise BadInput(f"{name} is a folder, and no finished run; name a file in it")
        return path / "results.parquet"
    if is_a_file(path):
        return path
    if name in shipped_configs():
        return None
    if name != "-" and not is_text and not path.exists():
        raise BadInput(f"there is no file {quote(name)}; name {_KINDS}")
    copy = Path(stack.enter_context(tempfile.TemporaryDirectory()), "source")
    with copy.open("wb") as file:
        if is_text:
            file.write(name.encode(errors="replace"))
        else:
            shutil.copyfileobj(
                sys.stdin.buffer if name == "-" else stack.enter_context(path.open("rb")), file
            )
    return copy


def write_cases(lines: Sequence[str], path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("x", encoding="utf-8")
    except FileExistsError:
        raise BadInput(f"--out {path} exists; remove it, or name another file") from None
    except OSError as error:
        raise BadInput(f"--out {path}: {error.strerror}; name another file") from None
    try:
        with file:
            file.writelines(f"{line}\n" for line in lines)
    except OSError as error:
        path.unlink()  # a part of the list would pass for the whole
        raise IncompleteRun(f"{path} cannot be written ({error.strerror}); free some space") from None
