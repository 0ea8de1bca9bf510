"""A config, or a model, log or table in the place of one."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sweep.cases.config import Config, parse_config
from sweep.cases.importers.harvest import Harvest
from sweep.cases.importers.recognise import harvest_of
from sweep.cases.source import Source, read_source
from sweep.model.errors import BadInput, located
from sweep.model.paths import expanded
from sweep.model.text import counted


def load_config(name: str, given: Mapping[str, Any]) -> Config:
    path = expanded(name)
    harvest = harvest_from(path, name, given) if path.is_file() else None
    return config_of(harvest, name) if harvest else parse_config(read_source(name))


def harvest_from(path: Path, name: str, given: Mapping[str, Any]) -> Harvest | None:
    with located(name):
        return harvest_of(path, given.get("deconv", False), given.get("dim", []))


def config_of(harvest: Harvest, name: str) -> Config:
    """Its source is the case lines, which a run keeps, so that resuming does not need the file."""
    kinds = " and ".join(harvest.kinds)
    if not harvest.cases:
        raise BadInput(
            "\n".join([f"{name}: it holds {kinds}, but no convolution to check", *harvest.notes()])
        )
    found = f"{counted(len(harvest.cases), 'distinct case')} among {counted(harvest.problems, 'problem')}"
    source = Source(name, "\n".join(case.line for case in harvest.cases))
    notes = [f"Read {name} as {kinds}: {found}.", *harvest.notes()]
    return Config(source, list(harvest.cases), notes=notes, imported=harvest.counts())
