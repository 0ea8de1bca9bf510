"""What a run's rows were made under, in names that a message can use."""

import hashlib
import json
from collections.abc import Mapping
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
        **device.flags,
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


def changes(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[str]:
    """Libraries that one side did not record cannot have changed."""
    return [
        f"{name} changed from {before.get(name)} to {after.get(name)}"
        for name in {**before, **after}
        if before.get(name) != after.get(name)
        and not (name.endswith(_LIBRARIES) and None in (before.get(name), after.get(name)))
    ]
