"""What a run's rows were made under, in names that a message can use."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

from sweep.store.manifest import Manifest, StoredDevice
from sweep.store.records import as_plain

_LIBRARIES = "the shared libraries"


def device_conditions(device: StoredDevice) -> dict[str, Any]:
    return {
        "back_end": device.back_end,
        "platform": device.platform,
        "hardware": device.hardware,
        **{f"the version of {name}": value for name, value in device.versions.items()},
        # An option of that name may say `auto`, and would hide what the device really ran on.
        **{name: value for name, value in device.flags.items() if name != "platform"},
        "--require-checked": device.require_checked,
        **{f"the file {name}": value[:16] for name, value in device.files.items()},
        _LIBRARIES: None if device.libraries is None else _hashes(device.libraries),
    }


def _hashes(libraries: Mapping[str, str]) -> str:
    return ", ".join(f"{name} {value[:16]}" for name, value in libraries.items()) or "none"


def run_conditions(manifest: Manifest) -> dict[str, Any]:
    rules = json.dumps(as_plain(manifest.known.rules), sort_keys=True).encode()
    return {
        **vars(manifest.judging),
        **{f"the version of {name}": value for name, value in manifest.versions.items()},
        "the digest of the known failures' rules": hashlib.sha256(rules).hexdigest()[:16],
        "the shard": str(manifest.shard),
    }


def changes_between(old: Manifest, new: Manifest, labels: Sequence[tuple[str, str]]) -> list[str]:
    """How two runs differ in versions, hardware, files and options, for these pairs of their devices."""
    found = changes(*(run_conditions(one) | {"baseline": None} for one in (old, new)))
    for first, second in ((a, b) for a, b in labels if a in old.labels and b in new.labels):
        before, after = device_conditions(old.device(first)), device_conditions(new.device(second))
        # Only some libraries add the instruction set to the processor's name.
        if after["hardware"].startswith(f"{before['hardware']} (") or before["hardware"].startswith(
            f"{after['hardware']} ("
        ):
            after["hardware"] = before["hardware"]
        if first == second:
            found += [f"{first}: {change}" for change in changes(before, after)]
        else:
            # Another kind of device has other options.
            shared = (
                name
                for name in before
                if name in after and name != "back_end" and before[name] != after[name]
            )
            found += [
                f"{name} is {before[name]} on {first}, and {after[name]} on {second}" for name in shared
            ]
    return found


def changes(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[str]:
    """Libraries that one side did not record cannot have changed."""
    return [
        f"{name} changed from {before.get(name)} to {after.get(name)}"
        for name in {**before, **after}
        if before.get(name) != after.get(name)
        and not (name.endswith(_LIBRARIES) and None in (before.get(name), after.get(name)))
    ]
