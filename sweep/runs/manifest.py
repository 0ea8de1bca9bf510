"""What a run records of itself, and whether a later request is the same run."""

import dataclasses
import platform
import sys
from collections.abc import Mapping
from importlib import metadata
from typing import Any

import sweep
from sweep.devices import host
from sweep.known.rules import describe_rules
from sweep.model.errors import BadInput
from sweep.model.job import DeviceInfo
from sweep.runs.request import Request
from sweep.store.conditions import changes, device_conditions, run_conditions
from sweep.store.folder import Manifest, now
from sweep.store.migration import FORMAT_VERSION


def describe_run(request: Request, infos: Mapping[str, DeviceInfo]) -> Manifest:
    settings, source = request.settings, request.config.source
    specs = [spec for spec in request.devices if spec.label in infos]
    return {
        "format_version": FORMAT_VERSION,
        "complete": False,
        "problems": [],
        "started": now(),
        "finished": None,
        "command": sys.argv,
        "config": {
            "name": source.name,
            "path": source.path and str(source.path),
            "devices": request.config.options.get("devices"),
            "text": source.text,
        },
        "options": {
            name: value
            for name, value in request.given.items()
            if name not in ("out", "jobs", "resume", "ray", "fail_fast")
        },
        "plan": vars(request.plan.census),
        "shard": request.plan.describe_shard(),
        "judging": {
            "baseline": request.baseline or specs[0].label,
            **{name: getattr(settings, name) for name in ("atol", "rtol", "strict", "timeout", "repeat")},
        },
        "known": {"rules": describe_rules(request.rules), "met": []},
        "versions": {
            "sweep": sweep.__version__,
            "python": platform.python_version(),
            "numpy": metadata.version("numpy"),
        },
        "host": {"system": platform.platform(), "processor": host.processor()},
        "ray": settings.ray,
        # require_checked is stored with each device, since the parts of a merged run may differ in it.
        "devices": [
            {
                **{name: value for name, value in vars(spec).items() if name not in ("plug_in", "origin")},
                **dataclasses.asdict(infos[spec.label]),
                "require_checked": settings.require_checked,
            }
            for spec in specs
        ],
        "failed_before": request.failed_before,
        "notes": request.config.notes,
    }


def check_same_cases(request: Request) -> None:
    """The part of `check_same_run` that needs no device started."""
    if request.folder and "hunt" in (request.stored or {}):
        raise BadInput(
            f"{request.folder.path} is a hunt; write `{request.folder.resume_command({'hunt': {}})}`"
        )
    if request.stored and request.stored["plan"]["digest"] != request.plan.census.digest:
        before, after = request.stored["plan"]["cases"], request.plan.census.cases
        _refuse(
            request, f"the config or its options changed: the cases differ ({before:,} then, {after:,} now)"
        )


def check_same_run(request: Request, stored: Manifest, current: Manifest) -> None:
    """Rows made under other conditions must not join the stored ones."""
    before, after = ([device["label"] for device in one["devices"]] for one in (stored, current))
    differences = changes({"the devices": before}, {"the devices": after})
    if differences := differences or changes(_conditions(stored), _conditions(current)):
        _refuse(request, "; ".join(differences))


def _conditions(manifest: Manifest) -> dict[str, Any]:
    conditions = run_conditions(manifest)
    for device in manifest["devices"]:
        conditions |= {
            f"{device['label']}: {name}": value for name, value in device_conditions(device).items()
        }
    return conditions


def _refuse(request: Request, reason: str) -> None:
    assert request.folder is not None
    raise BadInput(
        f"cannot resume {request.folder.path}: {reason}; undo that, or start anew with another --out"
    )
