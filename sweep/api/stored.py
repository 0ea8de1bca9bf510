"""What a stored run was made with, as the objects that made it."""

from dataclasses import fields
from typing import Any

from sweep.cases.settings import Settings
from sweep.devices.spec import DeviceSpec
from sweep.model.known import KnownRule
from sweep.store.folder import Manifest


def stored_devices(manifest: Manifest) -> list[DeviceSpec]:
    names = [field.name for field in fields(DeviceSpec)]
    return [DeviceSpec(**{name: device[name] for name in names}) for device in manifest["devices"]]


def stored_settings(manifest: Manifest) -> Settings:
    """Those that judge."""
    return Settings(**manifest["judging"])


def stored_rules(manifest: Manifest) -> list[KnownRule]:
    def restore(key: str, value: Any) -> Any:
        return (
            tuple(value.items()) if key == "versions" else tuple(value) if isinstance(value, list) else value
        )

    return [
        KnownRule(**{key: restore(key, rule[key]) for key in rule}) for rule in manifest["known"]["rules"]
    ]
