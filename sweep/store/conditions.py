"""What a run's rows were made under, in names that a message can use."""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any

_LIBRARIES = "the shared libraries"


def device_conditions(device: Mapping[str, Any]) -> dict[str, Any]:
    """Of one of a manifest's `devices`."""
    # Older runs' hardware names ignore a cap on the instruction set, so compare the cap and not the name.
    is_lowered = any(name.endswith(("_MAX_CPU_ISA", "_CPU_CAPABILITY")) for name in device["flags"])
    return {
        **{name: device[name] for name in ("back_end", "platform")},
        "hardware": re.sub(r" \(\w+\)$", "", device["hardware"]) if is_lowered else device["hardware"],
        **{f"the version of {name}": value for name, value in device["versions"].items()},
        **device["flags"],
        "--require-checked": device["require_checked"],
        **{f"the file {name}": value[:16] for name, value in device["files"].items()},
        _LIBRARIES: None if device["libraries"] is None else _hashes(device["libraries"]),
    }


def _hashes(libraries: Mapping[str, str]) -> str:
    return ", ".join(f"{name} {value[:16]}" for name, value in libraries.items()) or "none"


def run_conditions(manifest: Mapping[str, Any]) -> dict[str, Any]:
    # Without the keys that a rule leaves out, which an earlier release may not have had.
    stated = [{key: value for key, value in rule.items() if value} for rule in manifest["known"]["rules"]]
    rules = json.dumps(stated).encode()
    return {
        **manifest["judging"],
        **{f"the version of {name}": value for name, value in manifest["versions"].items()},
        "the digest of the known failures' rules": hashlib.sha256(rules).hexdigest()[:16],
        "the shard": "{index}/{of}".format(**manifest["shard"]),
    }


def changes(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[str]:
    return [
        f"{name} changed from {before.get(name)} to {after.get(name)}"
        for name in {**before, **after}
        if before.get(name) != after.get(name)
        # An earlier release did not record them.
        and not (name.endswith(_LIBRARIES) and None in (before.get(name), after.get(name)))
    ]
