"""What a run records of itself, and whether a later request is the same run."""

import platform
import sys
from collections.abc import Mapping
from importlib import metadata
from typing import Any

import sweep
from sweep.devices import host
from sweep.devices.base import Absent
from sweep.model.errors import BadInput, SweepError
from sweep.model.job import DeviceInfo
from sweep.runs.request import Request
from sweep.store.conditions import changes, device_conditions, run_conditions
from sweep.store.folder import now
from sweep.store.manifest import Judging, Known, Manifest, StoredConfig, StoredDevice, StoredShard

# A command that resumes the run does not inherit these.
_OF_ONE_COMMAND = ("out", "jobs", "resume", "ray", "fail_fast")


def describe_run(request: Request, found: Mapping[str, DeviceInfo | SweepError]) -> Manifest:
    """`found` has what each device said of itself, or why it cannot run."""
    settings, source, plan = request.settings, request.config.source, request.plan
    devices = [
        StoredDevice(
            **{name: value for name, value in vars(spec).items() if name not in ("plug_in", "origin")},
            **vars(info),
            require_checked=settings.require_checked,
        )
        for spec in request.devices
        if isinstance(info := found[spec.label], DeviceInfo)
    ]
    errors = {label: error for label, error in found.items() if isinstance(error, SweepError)}
    baseline, path = request.baseline or devices[0].label, str(source.path) if source.path else None
    return Manifest(
        complete=False,
        problems=[],
        started=now(),
        finished=None,
        command=sys.argv,
        config=StoredConfig(source.name, path, request.config.options.get("devices"), source.text),
        options={name: value for name, value in request.given.items() if name not in _OF_ONE_COMMAND},
        plan=plan.census,
        shard=StoredShard(
            plan.shard.index, plan.shard.of, plan.shard.size(plan.census.cases), plan.tensors_of_its_shard
        ),
        judging=Judging(
            baseline, settings.atol, settings.rtol, settings.strict, settings.timeout, settings.repeat
        ),
        known=Known(request.rules, []),
        versions={
            "sweep": sweep.__version__,
            "python": platform.python_version(),
            "numpy": metadata.version("numpy"),
        },
        host={"system": platform.platform(), "processor": host.processor()},
        ray=settings.ray,
        devices=devices,
        failed_before=request.failed_before,
        network=request.network,
        notes=request.config.notes,
        absent_devices={label: str(one) for label, one in errors.items() if isinstance(one, Absent)},
        broken_devices={label: str(one) for label, one in errors.items() if not isinstance(one, Absent)},
    )


def check_same_cases(request: Request) -> None:
    """The part of `check_same_run` that needs no device started."""
    if not (request.folder and (stored := request.stored)):
        return
    if stored.hunt:
        raise BadInput(f"{request.folder.path} is a hunt; write `{request.folder.resume_command(stored)}`")
    if stored.plan.digest != request.plan.census.digest:
        counts = f"{stored.plan.cases:,} then, {request.plan.census.cases:,} now"
        _refuse(request, f"the config or its options changed: the cases differ ({counts})")


def check_same_run(request: Request, stored: Manifest, current: Manifest) -> None:
    """Rows made under other conditions must not join the stored ones."""
    differences = changes({"the devices": stored.labels}, {"the devices": current.labels})
    if differences := differences or changes(_conditions(stored), _conditions(current)):
        _refuse(request, "; ".join(differences))


def _conditions(manifest: Manifest) -> dict[str, Any]:
    conditions = run_conditions(manifest)
    for device in manifest.devices:
        conditions |= {f"{device.label}: {name}": value for name, value in device_conditions(device).items()}
    return conditions


def _refuse(request: Request, reason: str) -> None:
    assert request.folder is not None
    raise BadInput(
        f"cannot resume {request.folder.path}: {reason}; undo that, or start anew with another --out"
    )
