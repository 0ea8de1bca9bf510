"""The account of a run, from its source to its verdict. docs/results.md says what each count means."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sweep.model.job import Array
from sweep.model.notes import ACCEPTABLE_CAUSES, FORWARD_ONLY, UNDECLARED
from sweep.model.tensors import FILLS, TENSORS
from sweep.model.text import counted, percent
from sweep.model.verdict import Status
from sweep.store.folder import Manifest

Ledger = dict[str, Any]
OUTCOMES = ("unsupported", "passed", "known", "failed", "checked")
# On these a loss of precision shows.
ROUNDED_FILLS = [name for name, fill in FILLS.items() if not fill.whole]
_KEPT_FAILURES = 5
_KEPT_REASONS, _SHOWN_REASONS = 1000, 3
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
    "library_bug",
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
    # The unsupported tensors: those within a declared limit and the others, by reason, and the gradients of a
    # device that has none.
    unsupported: Counter[str] = field(default_factory=Counter)
    undeclared: Counter[str] = field(default_factory=Counter)
    forward_only: int = 0
    # The libraries' bugs that its failures match. `cases` counts each under its text.
    library_bugs: set[str] = field(default_factory=set)
    # The first failing row of the first failing cases.
    failures: list[dict[str, Any]] = field(default_factory=list)


def make_ledger(manifest: Manifest, tallies: Mapping[str, DeviceTally]) -> Ledger:
    plan, shard = manifest["plan"], manifest["shard"]
    chosen = plan["cases"] - plan["added"] - plan["twins"]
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
    not_run = planned - tally.tensors.total()
    return {"planned": planned, "not_run": not_run, **outcomes, "forward_only": tally.forward_only}


def shortfalls(manifest: Manifest, tallies: Mapping[str, DeviceTally]) -> Iterator[str]:
    """A problem for each thing that was asked for, and that went unchecked with no declared limit."""
    plan, ledger = manifest["plan"], make_ledger(manifest, tallies)
    if skipped := ledger["cases"]["skipped_by_import"]:
        found = counted(plan["imported"]["problems"], "convolution")
        yield (
            f"the import skipped {skipped:,} of {found}; follow its notes, or check only the others as a "
            "plain list: `sweep import SOURCE --out FILE`, or list(cases) after sweep.capture"
        )
    if invalid := plan["made_invalid"]:
        what, reason = next(iter(invalid.items()))
        others = f" and {len(invalid) - 1:,} more" if len(invalid) > 1 else ""
        yield (
            f"--set left no valid case of `{what}`{others}, as {reason}; "
            "set other values, or leave that out with --where"
        )
    for label, reason in manifest["broken_devices"].items():
        yield f"{label} is installed but does not start; mend it, or name the other devices with -d: {reason}"
    for device in manifest["devices"]:
        label, required = device["label"], device["require_checked"] or 0
        tensors = ledger["devices"][label]["tensors"]
        for reason, count in tallies.get(label, DeviceTally()).undeclared.most_common(_SHOWN_REASONS):
            yield f"{label} left {counted(count, 'tensor')} unchecked: {reason}"
        owed = tensors["planned"] - tensors["forward_only"]
        if not tensors["checked"]:
            causes = ("it supports none of these cases", "every case that it ran is a known fault")
            yield f"{label} checked nothing, as {causes[tensors['known'] > 0]}"
        elif (share := tensors["checked"] / owed) < required / 100:
            yield (
                f"{label} checked {tensors['checked']:,} of {owed:,} tensors "
                f"({percent(share)}), and --require-checked asks for {required:g}%"
            )


def count_forward_only(tables: Callable[[Sequence[str]], Iterable[pa.Table]]) -> Counter[str]:
    """By device, the gradients that it has declared it lacks."""
    counts: Counter[str] = Counter()
    for table in tables(["device", "cause"]):
        counts.update(count_values(table.filter(pc.field("cause") == FORWARD_ONLY)["device"]))
    return counts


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
            device.library_bugs.update(_library_bugs(rows))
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
        "overflow": pc.and_(rows["failed"], pc.equal(rows["status"], Status.OVERFLOW.value)),
        **{text: pc.equal(rows["library_bug"], text) for text in _library_bugs(rows)},
        "unstable": rows["unstable"],
        "weak": pc.and_not(rows["weak"], pc.or_(rows["failed"], rows["known"])),
        **{cause: pc.and_(rows["failed"], pc.equal(rows["cause"], cause)) for cause in ACCEPTABLE_CAUSES},
        **{
            f"{kind} {dtype}": marks
            for dtype in rows["dtype"].unique().to_pylist()
            for kind, marks in _precision(rows, dtype)
        },
    }


def _library_bugs(rows: pa.Table) -> list[str]:
    return list(filter(None, rows["library_bug"].unique().to_pylist()))


def _precision(rows: pa.Table, dtype: str) -> Iterator[tuple[str, pa.ChunkedArray]]:
    """The rows that could show narrowed precision, and those that pass although they do."""
    own = pc.equal(rows["dtype"], dtype)
    narrow = pc.and_not(pc.equal(rows["status"], Status.IMPRECISE.value), rows["failed"])
    rounded = pc.and_(pc.is_in(rows["fill"], pa.array(ROUNDED_FILLS)), _outcomes(rows)["checked"])
    yield "narrow", pc.and_(own, narrow)
    yield "rounded", pc.and_(own, pc.or_(narrow, rounded))


def _add_examples(device: DeviceTally, rows: pa.Table) -> None:
    unsupported = rows.select(["status", "cause", "message"]).filter(
        pc.field("status") == Status.UNSUPPORTED.value
    )
    device.forward_only += len(unsupported.filter(pc.field("cause") == FORWARD_ONLY))
    for cause, reasons in (("", device.unsupported), (UNDECLARED, device.undeclared)):
        for reason, count in count_values(unsupported.filter(pc.field("cause") == cause)["message"]).items():
            reasons[reason if reason in reasons or len(reasons) < _KEPT_REASONS else "other reasons"] += count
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
