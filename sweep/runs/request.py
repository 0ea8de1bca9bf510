"""From a config and options to a checked request, before any process starts."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from sweep.cases.config import DEFAULT_CONFIG, Captured, Config, Source, parse_config, shipped_configs
from sweep.cases.inline_grid import is_a_grid
from sweep.cases.loading import load_config
from sweep.cases.plan import Plan
from sweep.cases.settings import Settings, combine, read_options
from sweep.devices.registry import DEFAULT_DEVICES, plug_in_of
from sweep.devices.spec import DeviceSpec, find_label, parse_devices
from sweep.devices.user_code import check_syntax
from sweep.judge.diff import Tolerance
from sweep.known.matching import standing_rules_for
from sweep.known.rules import locate_rules, read_rules, shipped_rules, standing_rules
from sweep.model.errors import BadInput, located
from sweep.model.files import expanded, is_a_file
from sweep.model.known_rule import KnownRule
from sweep.model.layers import with_layers
from sweep.model.line import parse_line
from sweep.model.network import Network
from sweep.runner.kept import KeptOutcomes
from sweep.runner.orders import LaneSetup, TimeLimits
from sweep.runs.own_tensors import dtypes_to_try, npz_files, read_folder
from sweep.runs.support import support_of
from sweep.store.folder import RunFolder
from sweep.store.manifest import Failures, Manifest
from sweep.store.writer import check_destination

# Of the cases that are picked from a config, the first ones get all the further calls.
_MOST_INSISTED = 50
_CHOOSING = ("sample", "supported", "set", "where", "also", "shard", "around", "max_elements")


@dataclass(frozen=True)
class Request:
    config: Config
    given: dict[str, Any]  # the options that did not come from the config
    settings: Settings
    plan: Plan
    devices: list[DeviceSpec]
    devices_named: bool  # if not, absent ones are left out
    baseline: str | None
    folder: RunFolder | None
    stored: Manifest | None  # of the run to resume
    rules: list[KnownRule]
    # For --failed: what the run is to check again.
    failed_before: Failures = field(default_factory=dict)
    in_process: bool = False
    # It has only some cases that were picked from the config.
    is_a_part: bool = False
    network: Network | None = None
    kept: KeptOutcomes | None = None


def source_of(config: str | os.PathLike[str] | Iterable[str] | None) -> str | Source | None:
    """From what the Python API takes as a config."""
    if config is None or isinstance(config, str | os.PathLike):
        return None if config is None else os.fspath(config)
    source = Source("cases", "\n".join(with_layers(str(one), getattr(one, "layers", "")) for one in config))
    return (
        replace(source, notes=config.notes, imported=config.imported)
        if isinstance(config, Captured)
        else source
    )


def make_request(
    config: str | Source | Config | None,
    options: Mapping[str, Any],
    only: Sequence[str] = (),
    specs: Sequence[DeviceSpec] = (),
    progress: bool = True,
) -> Request:
    """`only` are case lines to run in the place of the config's own, judged as those would be.

    `specs` are the devices that the options name, where the caller has read them already.
    """
    given = read_options(options)
    if "known" in given:
        given["known"] = [locate_rules(name) for name in given["known"]]
    if isinstance(config, str) and is_a_file(RunFolder(Path(config)).manifest):
        if not given.get("resume") or given.get("out", config) != config:
            raise BadInput(
                f"{config} is a run, not a config; add --failed to rerun its failures, "
                "or --resume and no --out to go on with it"
            )
        config, given["out"] = None, config
    parsed = None if config is None else _parse(config, given)
    out = given.get("out") or (parsed and "out" in parsed.options and _beside(parsed) / parsed.options["out"])
    folder = RunFolder(expanded(out)) if out else None
    resume = given.get("resume", parsed is not None and parsed.options.get("resume", False))
    if folder:
        check_destination(folder, resume)
    elif resume:
        raise BadInput("--resume needs the run's folder; write `sweep run FOLDER --resume`")

    stored = folder.read_manifest() if folder and folder.holds_a_run() else None
    if stored and stored.merged_from:
        raise BadInput(
            f"{out} was made by `sweep merge`; resume the runs that it joins, and merge them again"
        )
    parsed = parsed or _parse(
        _stored_source(stored) if stored else DEFAULT_CONFIG, stored.options if stored else {}
    )
    inherits_devices = stored is not None and "devices" not in given
    if stored:
        # A resuming command may leave options out. Those that it gives are checked against the run later.
        given = {"fail_fast": False, **stored.options, **given}
    settings = combine(parsed.options, given)
    if parsed.source.files:  # their cases were read in those dtypes
        settings = replace(settings, set={key: one for key, one in settings.set.items() if key != "dtype"})

    if stored and inherits_devices and parsed.options.get("devices") == stored.config.devices:
        devices = stored_devices(stored)
    elif "devices" in given:
        devices = list(specs) or parse_devices(settings.devices, results=parsed.source.results)
    else:
        with located(f"{parsed.source.name}: devices"):
            devices = parse_devices(
                settings.devices or settings.default_devices or DEFAULT_DEVICES,
                _beside(parsed),
                parsed.source.results,
            )
    for spec in devices:
        if spec.is_a_file and not spec.python:
            with located(f"device {spec.label}"):
                check_syntax(Path(spec.target))
    baseline = find_label(settings.baseline, devices) if settings.baseline else None
    named = bool(settings.devices or stored)
    rules = _rules(parsed, given, settings.no_known)
    rules += [] if settings.no_known else [one for one in standing_rules_for(devices) if one not in rules]
    if stored and _asks_for_the_same(rules, stored.known.rules):
        # The shipped rules may have changed with an upgrade, and the stored rows count them by number.
        rules = stored.known.rules
    if only:
        cases = list(map(parse_line, only))
        parsed = replace(parsed, cases=cases, with_a_fill=set(cases), grids=[], imported={})
        settings = replace(settings, **{name: getattr(Settings(), name) for name in _CHOOSING})
    # A cluster's nodes must give their own answers.
    kept = KeptOutcomes() if settings.supported and not settings.ray else None
    with support_of(devices, kept, rules, progress) if settings.supported else nullcontext() as is_supported:
        plan = Plan(parsed, settings, is_supported, not stored or stored.plan.has_twins)
    plan.insisted |= set(only[:_MOST_INSISTED])
    return Request(
        parsed,
        given,
        settings,
        plan,
        devices,
        named,
        baseline,
        folder,
        stored,
        rules,
        is_a_part=bool(only),
        kept=kept,
    )


def _rules(config: Config, given: Mapping[str, Any], only_given: bool) -> list[KnownRule]:
    """The rules that are given add to the config's."""
    names = [
        locate_rules(name, _beside(config)) for name in config.options.get("known", []) if not only_given
    ]
    return [rule for name in dict.fromkeys([*names, *given.get("known", [])]) for rule in read_rules(name)]


def _asks_for_the_same(rules: list[KnownRule], stored: list[KnownRule]) -> bool:
    """Whether the user's own rules are the same, and both or neither have the shipped ones."""
    own = [rule for rule in rules if rule not in (*standing_rules(), *shipped_rules())]
    standing, shipped = (
        {rule.reason for rule in some} - {rule.reason for rule in own}
        for some in (standing_rules(), shipped_rules())
    )
    has_shipped = [any(rule.reason in shipped for rule in some) for some in (rules, stored)]
    return (
        own == [rule for rule in stored if rule.reason not in standing | shipped] and len({*has_shipped}) == 1
    )


def _parse(config: str | Source | Config, given: Mapping[str, Any]) -> Config:
    if not isinstance(config, str):
        return config if isinstance(config, Config) else parse_config(config)
    has_tensors = not is_a_grid(config) and bool(npz_files(expanded(config)))
    if has_tensors and config not in shipped_configs():
        return read_folder(expanded(config), config, dtypes_to_try(given))
    parsed = load_config(config, given)
    if has_tensors:
        parsed.notes.append(f"This is the shipped config. To run your folder of tensors, write ./{config}")
    return parsed


def _beside(config: Config) -> Path:
    """The folder that paths in a config start from."""
    return expanded(config.source.name).parent if config.source.path else Path()


def _stored_source(stored: Manifest) -> str | Source:
    """The file as it is now, so that an edit is noticed. Without one, the text that the run kept."""
    config = stored.config
    return config.path if config.path and Path(config.path).exists() else Source(config.name, config.text)


def stored_devices(manifest: Manifest) -> list[DeviceSpec]:
    return [
        DeviceSpec(
            one.label,
            one.argument,
            one.back_end,
            one.target,
            one.options,
            one.python,
            plug_in_of(one.back_end),
        )
        for one in manifest.devices
    ]


def lane_setup(devices: list[DeviceSpec], settings: Settings) -> LaneSetup:
    return LaneSetup(
        devices,
        dict(os.environ),
        limits=TimeLimits(settings.timeout),
        tolerance=Tolerance(settings.atol, settings.rtol),
        strict=settings.strict,
        repeat=settings.repeat,
        fail_fast=settings.fail_fast,
    )
