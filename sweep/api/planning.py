"""From a config and options to its cases, for the commands that name no device."""

from collections.abc import Mapping
from typing import Any

from sweep.cases.config import parse_config
from sweep.cases.plan import Plan
from sweep.cases.settings import Settings, combine, read_options
from sweep.cases.source import DEFAULT_CONFIG, read_source


def make_plan(config: str | None, options: Mapping[str, Any]) -> tuple[str, Settings, Plan]:
    """With the config's name."""
    given = read_options(options)
    parsed = parse_config(read_source(DEFAULT_CONFIG if config is None else config))
    settings = combine(parsed.options, given)
    return parsed.source.name, settings, Plan(parsed, settings)
