"""Whether some runs are the parts of one, and the manifest of that one."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from sweep.model.errors import BadInput
from sweep.model.job import PLACEMENT_SWITCHES
from sweep.model.text import listed
from sweep.store.conditions import changes, device_conditions
from sweep.store.folder import Manifest

_VERDICT_OPTIONS = ("atol", "rtol", "strict", "repeat")
_SIZES = ("cases", "tensors")
_NAMED_SHARDS = 20
# Hardware is checked apart, and each shard may have a card and a cache folder of its own.
_MAY_DIFFER = re.compile(f"hardware|{PLACEMENT_SWITCHES}")


@dataclass(frozen=True)
class Part:
    """One device's share of one run. A merged run keeps its parts, so that it can be merged again."""

    run: str
    device: str
    shard: int
    of: int
    hardware: str
    # Why it has not got all its rows.
    unfinished: str


def join(runs: Sequence[tuple[Path, Manifest]], mixed_hardware: bool) -> Manifest:
    """Raises BadInput for runs that do not belong together; what is only missing becomes `problems`."""
    (first_path, first), manifests = runs[0], [manifest for _, manifest in runs]
    for path, manifest in runs[1:]:
        _check_same_sweep(first_path, first, path, manifest)
    by_device: dict[str, list[Part]] = defaultdict(list)
    for path, manifest in runs:
        for part in _parts(path, manifest):
            by_device[part.device].append(part)
    for parts in by_device.values():
        _check_parts(parts, mixed_hardware)
    outdated = list(_hardware_notes(_parts(first_path, first)))
    notes = [note for note in first["notes"] if note not in outdated]
    devices = _devices(runs)
    for device in devices:
        device["hardware"] = " and ".join(sorted({part.hardware for part in by_device[device["label"]]}))
    absent = {label: why for one in manifests for label, why in one["absent_devices"].items()}
    return first | {
        "problems": list(dict.fromkeys(gap for parts in by_device.values() for gap in _gaps(parts))),
        "started": min(one["started"] for one in manifests),
        "options": {
            name: value for name, value in first["options"].items() if name not in ("shard", "devices")
        },
        "shard": {"index": 1, "of": 1, **{key: first["plan"][key] for key in _SIZES if key in first["plan"]}},
        "known": _known(manifests),
        "devices": devices,
        "absent_devices": {label: why for label, why in absent.items() if label not in by_device},
        "merged_from": [asdict(part) for parts in by_device.values() for part in parts],
        "notes": [*notes, *_hardware_notes([part for parts in by_device.values() for part in parts])],
    }


def _check_same_sweep(first_path: Path, first: Manifest, path: Path, other: Manifest) -> None:
    if first["plan"]["digest"] != other["plan"]["digest"]:
        sizes = [f"{one['plan']['cases']:,} of {one['config']['name']}" for one in (other, first)]
        raise BadInput(
            f"{path} has other cases than {first_path} ({sizes[0]} against {sizes[1]}); "
            "give every part the same config, --sample, --sample-seed, --set, --where and --also"
        )
    before, after = (
        {"the version of sweep": one["versions"]["sweep"]}
        | {f"--{name}": one["judging"][name] for name in _VERDICT_OPTIONS}
        for one in (first, other)
    )
    if differences := changes(before, after):
        raise BadInput(f"from {first_path} to {path}, {'; '.join(differences)}; judge every part alike")


def _parts(path: Path, manifest: Manifest) -> list[Part]:
    if "merged_from" in manifest:
        return [Part(**part) for part in manifest["merged_from"]]
    shard = manifest["shard"]
    why = (
        "" if manifest["finished"] else "; ".join(manifest["problems"]) or "it is still going, or was killed"
    )
    return [
        Part(str(path), device["label"], shard["index"], shard["of"], device["hardware"], why)
        for device in manifest["devices"]
    ]


def _check_parts(parts: Sequence[Part], mixed_hardware: bool) -> None:
    """Those of one device."""
    first, label = parts[0], parts[0].device
    seen: dict[int, Part] = {}
    for part in parts:
        twin = seen.setdefault(part.shard, part)
        if part.hardware != first.hardware and not (mixed_hardware and twin is part and part.of == first.of):
            raise BadInput(
                f"{label} is {first.hardware} in {first.run} but {part.hardware} in {part.run}; "
                "tell them apart with the device option name=LABEL, or join shards with --mixed-hardware"
            )
        if part.of != first.of:
            raise BadInput(
                f"{label} is shard {first.shard}/{first.of} in {first.run} but {part.shard}/{part.of} in "
                f"{part.run}, so their cases overlap; give all its shards the same N"
            )
        if twin is not part:
            what = f"shard {part.shard}/{part.of} of {label}" if part.of > 1 else label
            raise BadInput(f"{what} is doubled: {twin.run} and {part.run} both have it; leave one out")


def _hardware_notes(parts: Sequence[Part]) -> Iterator[str]:
    shards: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for part in parts:
        shards[part.device][part.hardware].append(part.shard)
    for label, kinds in shards.items():
        if len(kinds) > 1:
            places = "; ".join(f"{kind} for shard {_listed(sorted(some))}" for kind, some in kinds.items())
            yield f"{label} ran on different hardware: {places}."


def _gaps(parts: Sequence[Part]) -> Iterator[str]:
    of, label = parts[0].of, parts[0].device
    if missing := sorted(set(range(1, of + 1)) - {part.shard for part in parts}):
        yield f"{label} is missing shard {_listed([f'{shard}/{of}' for shard in missing])}"
    yield from (f"{part.run} is unfinished: {part.unfinished}" for part in parts if part.unfinished)


def _listed(items: Sequence[object]) -> str:
    return listed(list(map(str, items[:_NAMED_SHARDS])), len(items))


def _devices(runs: Sequence[tuple[Path, Manifest]]) -> list[dict[str, Any]]:
    firsts: dict[str, tuple[Path, dict[str, Any]]] = {}
    for path, manifest in runs:
        for device in manifest["devices"]:
            first_path, first = firsts.setdefault(device["label"], (path, device))
            before, after = (
                {
                    name: value
                    for name, value in device_conditions(one).items()
                    if not _MAY_DIFFER.fullmatch(name)
                }
                for one in (first, device)
            )
            if differences := changes(before, after):
                raise BadInput(
                    f"{device['label']} is not one device: from {first_path} to {path}, "
                    f"{'; '.join(differences)}; "
                    "run all its shards alike, or tell them apart with the device option name=LABEL"
                )
    return [dict(device) for _, device in firsts.values()]


def _known(manifests: Sequence[Manifest]) -> dict[str, Any]:
    rules: list[Mapping[str, Any]] = []
    met: dict[tuple[int, str], dict[str, Any]] = {}
    for known in (manifest["known"] for manifest in manifests):
        rules += [rule for rule in known["rules"] if rule not in rules]
        for one in known["met"]:
            number = rules.index(known["rules"][one["rule"]])
            earlier = met.get((number, one["device"]), {})
            counts = {kind: one[kind] + earlier.get(kind, 0) for kind in ("covered", "failed", "known")}
            passes = all(part["example_passes"] for part in (one, earlier or one))
            met[number, one["device"]] = one | counts | {"rule": number, "example_passes": passes}
    return {"rules": rules, "met": [met[key] for key in sorted(met)]}
