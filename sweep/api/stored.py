"""What a stored run was made with, as the objects that made it."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

from sweep.cases.known import shipped_rules
from sweep.cases.settings import Settings
from sweep.devices.spec import DeviceSpec
from sweep.model.job import DeviceInfo
from sweep.model.known import KnownRule
from sweep.store.folder import Manifest


def stored_devices(manifest: Manifest) -> list[DeviceSpec]:
    names = [field.name for field in fields(DeviceSpec)]
    return [DeviceSpec(**{name: device[name] for name in names}) for device in manifest["devices"]]


def stored_settings(manifest: Manifest) -> Settings:
    """Those that judge."""
    return Settings(**manifest["judging"])


def stored_info(device: Mapping[str, Any]) -> DeviceInfo:
    return DeviceInfo(**{one.name: device[one.name] for one in fields(DeviceInfo) if one.name in device})


def stored_rules(manifest: Manifest) -> list[KnownRule]:
    """A shipped rule of a release that had no `in_library` comes back as it is shipped today."""

    def restore(stored: Mapping[str, Any]) -> KnownRule:
        values: dict[str, Any] = {
            key: tuple(one) if isinstance(one, list) else one for key, one in stored.items()
        }
        rule = replace(KnownRule(**values), versions=tuple(stored["versions"].items()))
        successors = () if "in_library" in stored else shipped_rules()
        return next(
            (one for one in successors if (one.reason, one.device) == (rule.reason, rule.device)), rule
        )

    return list(map(restore, manifest["known"]["rules"]))
