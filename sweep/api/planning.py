"""From a config and options to its cases, for the commands that name no device."""

import sys
from collections.abc import Mapping
from typing import Any

from sweep.cases.loading import load_config
from sweep.cases.plan import Plan
from sweep.cases.settings import Settings, combine, read_options
from sweep.cases.source import DEFAULT_CONFIG
from sweep.model.text import printable


def make_plan(config: str | None, options: Mapping[str, Any]) -> tuple[str, Settings, Plan]:
    """With the config's name."""
    given = read_options(options)
    parsed = load_config(DEFAULT_CONFIG if config is None else config, given)
    for note in parsed.notes:
        print(printable(note), file=sys.stderr)
    settings = combine(parsed.options, given)
    return parsed.source.name, settings, Plan(parsed, settings)
