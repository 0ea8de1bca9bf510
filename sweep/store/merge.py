"""Telling whether some runs are the parts of one, and joining them into the folder of that one."""

import itertools
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from sweep.model.errors import BadInput
from sweep.model.job import PLACEMENT_SWITCHES
from sweep.model.known_rule import KnownRule
from sweep.model.roles import TENSORS
from sweep.model.text import listed
from sweep.store.conditions import changes, device_conditions
from sweep.store.export import export
from sweep.store.folder import RunFolder, now
from sweep.store.ledger import make_ledger, shortfalls, tally
from sweep.store.manifest import Known, Manifest, RuleMet, RunPart, StoredDevice, StoredShard
from sweep.store.order import read_order, write_order
from sweep.store.results import Results, RunResults, open_results
from sweep.store.rows import open_rows
from sweep.store.schema import SCHEMA
from sweep.store.writer import check_destination, disk_errors, locked

_ROWS_IN_HAND = 2**17
_VERDICT_OPTIONS = ("atol", "rtol", "strict", "repeat")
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
        runs = [_as_a_run(stack.enter_context(open_results(path))) for path in paths]
        manifest = join([(run.path, run.manifest) for run in runs], mixed_hardware)
        problems = [*manifest.problems, *lacks(manifest)]
        _check_is_free(folder)
        with locked(folder), disk_errors(folder.path):
            _check_is_free(folder)
            export(_interleaved(runs, manifest), folder.parquet, folder.csv if with_csv else None)
            write_order(folder, itertools.chain(*(read_order(run.folder) for run in runs)))
            with open_rows(folder.parquet) as rows:
                tallies = tally(rows)
            # A device may have nothing to check in one shard, so only the whole can tell.
            problems = problems or list(shortfalls(manifest, tallies))
            manifest = replace(manifest, complete=not problems, problems=problems, finished=now())
            folder.write_manifest(replace(manifest, ledger=make_ledger(manifest, tallies), command=sys.argv))


def _as_a_run(run: Results) -> RunResults:
    if not isinstance(run, RunResults):
        raise BadInput(f"{run.path} does not tell which shard it is; name the folders that `sweep run` wrote")
    return run


def _check_is_free(folder: RunFolder) -> None:
    if folder.holds_a_run():
        raise BadInput(f"{folder.path} already holds a run; choose another --out")
    check_destination(folder, resume=False)


def _interleaved(runs: Sequence[Results], manifest: Manifest) -> Iterator[pa.Table]:
    """A stretch of the plan at a time, since sorting all the rows at once would take gigabytes of disk."""
    step = max(_ROWS_IN_HAND // (len(manifest.devices) * len(TENSORS)), 1)
    query = f"""
        SELECT * EXCLUDE place FROM ({" UNION ALL ".join(run.source(*SCHEMA.names) for run in runs)})
        WHERE case_number >= $start AND case_number < $start + {step}
        ORDER BY case_number, list_position($labels, device), place"""
    for start in range(0, manifest.plan.cases, step):
        yield from runs[0].stream(query, start=start, labels=manifest.labels)


def join(runs: Sequence[tuple[Path, Manifest]], mixed_hardware: bool) -> Manifest:
    """Raises BadInput for runs that do not belong together; what is only missing becomes `problems`."""
    (first_path, first), manifests = runs[0], [manifest for _, manifest in runs]
    for path, manifest in runs[1:]:
        _check_same_sweep(first_path, first, path, manifest)
    by_device: dict[str, list[RunPart]] = defaultdict(list)
    for path, manifest in runs:
        for part in manifest.parts(str(path)):
            by_device[part.device].append(part)
    for parts in by_device.values():
        _check_parts(parts, mixed_hardware)
    parts, outdated = list(itertools.chain(*by_device.values())), list(_hardware_notes(first.parts()))

    def left_out(reasons: Iterable[dict[str, str]]) -> dict[str, str]:
        return {label: why for some in reasons for label, why in some.items() if label not in by_device}

    return replace(
        first,
        problems=list(dict.fromkeys(gap for parts in by_device.values() for gap in _gaps(parts))),
        started=min(one.started for one in manifests),
        options={name: value for name, value in first.options.items() if name not in ("shard", "devices")},
        shard=StoredShard(1, 1, first.plan.cases, first.plan.tensors or None),
        known=_known(manifests),
        devices=[
            replace(one, hardware=" and ".join(sorted({part.hardware for part in by_device[one.label]})))
            for one in _devices(runs)
        ],
        absent_devices=left_out(one.absent_devices for one in manifests),
        broken_devices=left_out(one.broken_devices for one in manifests),
        merged_from=parts,
        notes=[*(note for note in first.notes if note not in outdated), *_hardware_notes(parts)],
    )


def _check_same_sweep(first_path: Path, first: Manifest, path: Path, other: Manifest) -> None:
    if first.plan.digest != other.plan.digest:
        sizes = [f"{one.plan.cases:,} of {one.config.name}" for one in (other, first)]
        raise BadInput(
            f"{path} has other cases than {first_path} ({sizes[0]} against {sizes[1]}); "
            "give every part the same config, --sample, --sample-seed, --set, --where and --also"
        )
    before, after = (
        {"the version of sweep": one.versions.get("sweep")}
        | {f"--{name}": getattr(one.judging, name) for name in _VERDICT_OPTIONS}
        for one in (first, other)
    )
    if differences := changes(before, after):
        raise BadInput(f"from {first_path} to {path}, {'; '.join(differences)}; judge every part alike")


def _check_parts(parts: Sequence[RunPart], mixed_hardware: bool) -> None:
    """The parts are those of one device."""
    first, label = parts[0], parts[0].device
    seen: dict[int, RunPart] = {}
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


def _hardware_notes(parts: Sequence[RunPart]) -> Iterator[str]:
    shards: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for part in parts:
        shards[part.device][part.hardware].append(part.shard)
    for label, kinds in shards.items():
        if len(kinds) > 1:
            places = "; ".join(f"{kind} for shard {_listed(sorted(some))}" for kind, some in kinds.items())
            yield f"{label} ran on different hardware: {places}."


def _gaps(parts: Sequence[RunPart]) -> Iterator[str]:
    of, label = parts[0].of, parts[0].device
    if missing := sorted(set(range(1, of + 1)) - {part.shard for part in parts}):
        yield f"{label} is missing shard {_listed([f'{shard}/{of}' for shard in missing])}"
    yield from (f"{part.run} is unfinished: {part.unfinished}" for part in parts if part.unfinished)


def _listed(items: Sequence[object]) -> str:
    return listed(list(map(str, items[:_NAMED_SHARDS])), len(items))


def _devices(runs: Sequence[tuple[Path, Manifest]]) -> list[StoredDevice]:
    firsts: dict[str, tuple[Path, StoredDevice]] = {}
    for path, manifest in runs:
        for device in manifest.devices:
            first_path, first = firsts.setdefault(device.label, (path, device))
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
                    f"{device.label} is not one device: from {first_path} to {path}, "
                    f"{'; '.join(differences)}; "
                    "run all its shards alike, or tell them apart with the device option name=LABEL"
                )
    return [device for _, device in firsts.values()]


def _known(manifests: Sequence[Manifest]) -> Known:
    rules: list[KnownRule] = list(dict.fromkeys(rule for one in manifests for rule in one.known.rules))
    met: dict[tuple[int, str], list[RuleMet]] = defaultdict(list)
    for known in (manifest.known for manifest in manifests):
        for one in known.met:
            met[rules.index(known.rules[one.rule]), one.device].append(one)

    def added_up(number: int, some: list[RuleMet]) -> RuleMet:
        counts = (sum(getattr(one, kind) for one in some) for kind in ("covered", "failed", "known"))
        covered, failed, known = counts
        passes = all(one.example_passes for one in some)
        return RuleMet(number, some[0].text, some[0].device, covered, failed, known, passes)

    return Known(rules, [added_up(key[0], met[key]) for key in sorted(met)])
