"""The account of a run, from its source to its verdict. docs/results.md says what each count means."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sweep.model.job import Array
from sweep.model.notes import ACCEPTABLE_CAUSES
from sweep.model.row import Status
from sweep.model.tensors import FILLS, TENSORS
from sweep.model.text import percent
from sweep.store.folder import Manifest

Ledger = dict[str, Any]
OUTCOMES = ("unsupported", "passed", "known", "failed", "checked")
# On these a loss of precision shows.
ROUNDED_FILLS = [name for name, fill in FILLS.items() if not fill.whole]
_KEPT_FAILURES = 5
_KEPT_REASONS = 1000
_COLUMNS = (
    "case",
    "layers",
    "op",
    "dtype",
    "fill",
    "device",
    "tensor",
    "status",
    "failed",
    "known",
    "unstable",
    "weak",
    "message",
)
_NO_TENSOR = [s.value for s in (Status.UNSUPPORTED, Status.ERROR, Status.CRASH, Status.TIMEOUT)]


@dataclass
class DeviceTally:
    tensors: Counter[str] = field(default_factory=Counter)  # by status
    outcomes: Counter[str] = field(default_factory=Counter)  # tensors, by OUTCOMES
    ops: set[str] = field(default_factory=set)
    checked_ops: set[str] = field(default_factory=set)
    checked_tensors: set[str] = field(default_factory=set)
    # How many cases have a row of each kind that `_kinds` names.
    cases: Counter[str] = field(default_factory=Counter)
    unsupported: Counter[str] = field(default_factory=Counter)  # tensors, by reason
    fills: set[str] = field(default_factory=set)
    # The first failing row of the first failing cases.
    failures: list[dict[str, Any]] = field(default_factory=list)


def make_ledger(manifest: Manifest, tallies: Mapping[str, DeviceTally]) -> Ledger:
    plan, shard = manifest["plan"], manifest["shard"]
    chosen = plan["cases"] - plan["added"]
    imported = plan["imported"] or {"problems": 0, "skipped": 0, "repeated": 0}
    dropped = {
        "skipped_by_import": imported["skipped"],
        "repeated": imported["repeated"] + plan["duplicates"],
        "invalid": sum(plan["invalid"].values()),
        "filtered": plan["filtered"],
        "left_out_by_sample": max((plan["sampled_from"] or 0) - chosen, 0),
        "in_other_shards": plan["cases"] - shard["cases"],
    }
    devices = {}
    for device in manifest["devices"]:
        one = tallies.get(device["label"], DeviceTally())
        # A run of an earlier release did not count its tensors.
        tensors = shard.get("tensors", one.tensors.total())
        devices[device["label"]] = {"cases": _cases(one, shard["cases"]), "tensors": _tensors(one, tensors)}
    checked_ops = {op for one in tallies.values() for op in one.checked_ops}
    return {
        "cases": {"found": sum(dropped.values()) + shard["cases"], **dropped, "planned": shard["cases"]},
        "devices": devices,
        "unchecked_ops": sorted({op for one in tallies.values() for op in one.ops} - checked_ops),
    }


def _cases(tally: DeviceTally, planned: int) -> dict[str, int]:
    """Each case counts once, by the worst of its tensors that the device took."""
    cases = tally.cases
    return {
        "planned": planned,
        "not_run": planned - cases["run"],
        "unsupported": cases["run"] - cases["taken"],
        "passed": cases["taken"] - cases["failed or known"],
        "known": cases["failed or known"] - cases["failed"],
        "failed": cases["failed"],
    }


def _tensors(tally: DeviceTally, planned: int) -> dict[str, int]:
    outcomes = {name: tally.outcomes[name] for name in OUTCOMES}
    return {"planned": planned, "not_run": planned - tally.tensors.total(), **outcomes}


def share_imported(manifest: Manifest) -> float:
    """Of the convolutions in the run's source."""
    imported = manifest["plan"]["imported"]
    return 1 - imported["skipped"] / imported["problems"] if imported else 1


def shortfalls(manifest: Manifest, ledger: Ledger) -> Iterator[str]:
    """A problem for each device that checked nothing, or less than the run requires."""
    for device in manifest["devices"]:
        label, required = device["label"], device["require_checked"] or 0
        tensors = ledger["devices"][label]["tensors"]
        if not tensors["checked"]:
            causes = ("it supports none of these cases", "every case that it ran is a known fault")
            yield f"{label} checked nothing, as {causes[tensors['known'] > 0]}"
        elif (share := tensors["checked"] / tensors["planned"] * share_imported(manifest)) < required / 100:
            counting = ", counting what the import skipped" * (share_imported(manifest) < 1)
            yield (
                f"{label} checked {tensors['checked']:,} of {tensors['planned']:,} tensors "
                f"({percent(share)}{counting}), and --require-checked asks for {required:g}%"
            )


def tally(tables: Callable[[Sequence[str]], Iterable[pa.Table]]) -> dict[str, DeviceTally]:
    """`tables` gives the rows, with the columns that it is asked for."""
    devices: dict[str, DeviceTally] = defaultdict(DeviceTally)
    # A case's rows are neighbours, but may lie in two tables.
    last_case: dict[tuple[str, str], str] = {}
    for table in tables((*_COLUMNS, "cause")):
        for label in table["device"].unique().to_pylist():
            rows, device = table.filter(pc.field("device") == label), devices[label]
            device.tensors.update(count_values(rows["status"]))
            device.outcomes.update(count_outcomes(rows))
            device.ops.update(rows["op"].unique().to_pylist())
            checked = _outcomes(rows)["checked"]
            device.checked_ops.update(rows["op"].filter(checked).unique().to_pylist())
            device.checked_tensors.update(rows["tensor"].filter(checked).unique().to_pylist())
            device.fills.update(rows["fill"].unique().to_pylist())
            for kind, condition in _kinds(rows).items():
                if cases := rows["case"].filter(condition).unique():
                    device.cases[kind] += len(cases) - (cases[0].as_py() == last_case.get((label, kind)))
                    last_case[label, kind] = cases[-1].as_py()
            _add_examples(device, rows)
    return devices


def count_outcomes(rows: pa.Table) -> dict[str, int]:
    return {name: pc.sum(marks, min_count=0).as_py() for name, marks in _outcomes(rows).items()}


def _outcomes(rows: pa.Table) -> dict[str, pa.ChunkedArray]:
    """A row has one of the first four. A known crash or error gave no tensor, so it is not `checked`."""
    unsupported = pc.equal(rows["status"], Status.UNSUPPORTED.value)
    passed = pc.invert(pc.or_(unsupported, pc.or_(rows["failed"], rows["known"])))
    checked = pc.or_(rows["failed"], pc.invert(pc.is_in(rows["status"], pa.array(_NO_TENSOR))))
    return dict(zip(OUTCOMES, (unsupported, passed, rows["known"], rows["failed"], checked), strict=True))


def count_values(column: pa.ChunkedArray) -> dict[str, int]:
    return {one["values"]: one["counts"] for one in column.value_counts().to_pylist()}


def _kinds(rows: pa.Table) -> dict[str, pa.ChunkedArray]:
    return {
        "run": rows["case"].is_valid(),
        "taken": pc.not_equal(rows["status"], Status.UNSUPPORTED.value),
        "failed or known": pc.or_(rows["failed"], rows["known"]),
        "failed": rows["failed"],
        "known": rows["known"],
        "unstable": rows["unstable"],
        "weak": pc.and_not(rows["weak"], pc.or_(rows["failed"], rows["known"])),
        **{cause: pc.and_(rows["failed"], pc.equal(rows["cause"], cause)) for cause in ACCEPTABLE_CAUSES},
        **{
            f"{kind} {dtype}": marks
            for dtype in rows["dtype"].unique().to_pylist()
            for kind, marks in _precision(rows, dtype)
        },
    }


def _precision(rows: pa.Table, dtype: str) -> Iterator[tuple[str, pa.ChunkedArray]]:
    """The rows that could show narrowed precision, and those that pass although they do."""
    own = pc.equal(rows["dtype"], dtype)
    narrow = pc.and_not(pc.equal(rows["status"], Status.IMPRECISE.value), rows["failed"])
    rounded = pc.and_(pc.is_in(rows["fill"], pa.array(ROUNDED_FILLS)), _outcomes(rows)["checked"])
    yield "narrow", pc.and_(own, narrow)
    yield "rounded", pc.and_(own, pc.or_(narrow, rounded))


def _add_examples(device: DeviceTally, rows: pa.Table) -> None:
    reasons = rows["message"].filter(pc.equal(rows["status"], Status.UNSUPPORTED.value))
    for reason, count in count_values(reasons).items():
        room = reason in device.unsupported or len(device.unsupported) < _KEPT_REASONS
        device.unsupported[reason if room else "other reasons"] += count
    for row in rows.filter(pc.field("failed")).slice(0, len(TENSORS) * _KEPT_FAILURES).to_pylist():
        if len(device.failures) < _KEPT_FAILURES and all(
            row["case"] != kept["case"] for kept in device.failures
        ):
            device.failures.append(row)


def distinct_rows(table: pa.Table, columns: Sequence[str]) -> tuple[list[dict[str, Any]], Array]:
    """The distinct combinations of these columns, and for each row the place of its own among them."""
    places = np.zeros(len(table), np.int64)
    for name in columns:
        encoded = table[name].combine_chunks().dictionary_encode(null_encoding="encode")
        codes = places * len(encoded.dictionary) + encoded.indices.to_numpy()
        _, firsts, places = np.unique(codes, return_index=True, return_inverse=True)
    return table.select(columns).take(firsts).to_pylist(), places
