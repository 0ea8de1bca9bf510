"""Telling whether some runs are the parts of one, and joining them into the folder of that one."""

import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sweep.model.errors import BadInput
from sweep.model.job import PLACEMENT_SWITCHES
from sweep.model.text import listed
from sweep.store.conditions import changes, device_conditions
from sweep.store.export import export
from sweep.store.folder import Manifest, RunFolder, now
from sweep.store.ledger import make_ledger, shortfalls, tally
from sweep.store.results import Results, open_results
from sweep.store.schema import SCHEMA
from sweep.store.writer import check_destination, disk_errors, locked

_ROWS_IN_HAND = 2**17
_LEAST_ROWS = 256
_VERDICT_OPTIONS = ("atol", "rtol", "strict", "repeat")
_SIZES = ("cases", "tensors")
_NAMED_SHARDS = 20
# Hardware is checked apart, and each shard may have a card and a cache folder of its own.
_MAY_DIFFER = re.compile(f"hardware|{PLACEMENT_SWITCHES}")


def merge(
    paths: Sequence[Path],
    folder: RunFolder,
    mixed_hardware: bool,
    with_csv: bool = True,
    lacks: Callable[[Manifest], Iterable[str]] = lambda _: (),
) -> None:
    """`lacks` gives the problems that only the caller can know of."""
    with ExitStack() as stack:
        runs = [stack.enter_context(open_results(path)) for path in paths]
        manifest = join([(run.path, _manifest_of(run)) for run in runs], mixed_hardware)
        manifest["problems"] += lacks(manifest)
        labels = [device["label"] for device in manifest["devices"]]
        _check_is_free(folder)
        with locked(folder), disk_errors(folder.path):
            _check_is_free(folder)
            export(_interleave(runs, labels), folder.parquet, folder.csv if with_csv else None)
            manifest["ledger"] = make_ledger(manifest, tallies := tally(folder.tables))
            # A device may have nothing to check in one shard, so only the whole can tell.
            problems = manifest["problems"] or list(shortfalls(manifest, tallies))
            folder.write_manifest(
                manifest
                | {"complete": not problems, "problems": problems, "finished": now(), "command": sys.argv}
            )


def _manifest_of(run: Results) -> Manifest:
    if not run.manifest:
        raise BadInput(f"{run.path} does not tell which shard it is; name the folders that `sweep run` wrote")
    return run.manifest


def _check_is_free(folder: RunFolder) -> None:
    if folder.holds_a_run():
        raise BadInput(f"{folder.path} already holds a run; choose another --out")
    check_destination(folder, resume=False)


def _interleave(runs: Sequence[Results], labels: Sequence[str]) -> Iterator[pa.Table]:
    """Each run is in the order of the plan, so rows can go out once every run has read past them."""
    rows = max(_ROWS_IN_HAND // len(runs), _LEAST_ROWS)
    sources = {number: run.tables(SCHEMA.names, rows) for number, run in enumerate(runs)}
    reached = dict.fromkeys(sources, -1)
    held = dict.fromkeys(sources, SCHEMA.empty_table())
    while reached:
        behind = min(reached, key=reached.__getitem__)
        if (table := next(sources[behind], None)) is None:
            del reached[behind]
        else:
            held[behind] = pa.concat_tables([held[behind], table])
            reached[behind] = table["case_number"][-1].as_py()
        horizon, parts = min(reached.values(), default=np.inf), []
        for number, table in held.items():
            cut = int(np.searchsorted(table["case_number"].to_numpy(), horizon))
            parts.append(table.slice(0, cut))
            held[number] = table.slice(cut)
        if ready := pa.concat_tables(parts):
            devices = pc.index_in(ready["device"], pa.array(labels)).to_numpy()
            yield ready.take(np.lexsort((devices, ready["case_number"].to_numpy())))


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
    left_out = {
        kind: {label: why for one in manifests for label, why in one[kind].items() if label not in by_device}
        for kind in ("absent_devices", "broken_devices")
    }
    return first | {
        "problems": list(dict.fromkeys(gap for parts in by_device.values() for gap in _gaps(parts))),
        "started": min(one["started"] for one in manifests),
        "options": {
            name: value for name, value in first["options"].items() if name not in ("shard", "devices")
        },
        "shard": {"index": 1, "of": 1, **{key: first["plan"][key] for key in _SIZES if key in first["plan"]}},
        "known": _known(manifests),
        "devices": devices,
        **left_out,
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
