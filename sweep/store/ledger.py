"""The account of a run, from its source to its verdict. docs/reference.md says what each count means."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from sweep.model.calls import GUARDED, TRAINING
from sweep.model.fills import FILLS
from sweep.model.notes import ACCEPTABLE_CAUSES, FORWARD_ONLY, UNDECLARED
from sweep.model.text import counted, percent
from sweep.store.manifest import DeviceLedger, Ledger, Manifest
from sweep.store.rows import CASE_KEY, Rows, literals

_KEPT_FAILURES = 5
_KEPT_REASONS, _SHOWN_REASONS = 1000, 3
# A known crash or error gave no tensor to check.
_CHECKED = "(failed OR status NOT IN ['unsupported', 'error', 'crash', 'timeout'])"
# A row has just one of the first four.
_OUTCOMES = {
    "unsupported": "status = 'unsupported'",
    "passed": "NOT (status = 'unsupported' OR failed OR known)",
    "known": "known",
    "failed": "failed",
    "checked": _CHECKED,
}
_NARROW = "(status = 'imprecise' AND NOT failed)"
# A case is of a kind if one of its rows is.
_KINDS_OF_CASE = {
    "run": "true",
    "taken": "status <> 'unsupported'",
    "failed or known": "failed OR known",
    "failed": "failed",
    "known": "known",
    "overflow": "failed AND status = 'overflow'",
    "unstable": "unstable",
    "weak": "weak AND NOT (failed OR known)",
    **{cause: f"failed AND cause = '{cause}'" for cause in ACCEPTABLE_CAUSES},
    **{group: f"contains(calls, '{group}')" for group in (TRAINING, GUARDED)},
    "narrow": _NARROW,
    # On these fills a loss of precision would show.
    "rounded": f"{_NARROW} OR {_CHECKED} AND fill IN {literals(n for n in FILLS if not FILLS[n].whole)}",
}
_COLUMNS = (
    "case_id",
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
)
_COLUMNS_OF_NOTES = ("unstable", "weak", "message", "library_bug", "cause", "calls")


@dataclass
class DeviceTally:
    tensors: Counter[str] = field(default_factory=Counter)  # by status
    outcomes: Counter[str] = field(default_factory=Counter)  # tensors, as `count_outcomes` gives them
    ops: set[str] = field(default_factory=set)
    checked_ops: set[str] = field(default_factory=set)
    checked_tensors: set[str] = field(default_factory=set)
    # How many cases are of each kind, in all and by dtype.
    cases: Counter[str] = field(default_factory=Counter)
    cases_by_dtype: dict[str, Mapping[str, int]] = field(default_factory=dict)
    # The unsupported tensors by reason: those within a declared limit, and the others.
    unsupported: Counter[str] = field(default_factory=Counter)
    undeclared: Counter[str] = field(default_factory=Counter)
    # How many failing cases match each known bug of a library.
    library_bugs: Counter[str] = field(default_factory=Counter)
    # The first failing row of the first failing cases.
    failures: list[dict[str, Any]] = field(default_factory=list)


def count_outcomes(rows: Rows) -> dict[str, Counter[str]]:
    """By device, how many tensors have each outcome, and how many are gradients that it lacks."""
    conditions, columns = dict(_OUTCOMES), ["device", "status", "failed", "known"]
    if "cause" in rows.columns:
        conditions[FORWARD_ONLY] = f"cause = '{FORWARD_ONLY}'"
        columns.append("cause")
    counts = ", ".join(f"count(*) FILTER ({condition}) AS {name}" for name, condition in conditions.items())
    found = rows.records(f"SELECT device, {counts} FROM {rows.source(*columns)} GROUP BY device")
    return {one.pop("device"): Counter(one) for one in found}


def tally(rows: Rows) -> dict[str, DeviceTally]:
    """The devices come in the order of their first rows."""
    source = f"(SELECT *, {CASE_KEY} AS key FROM {rows.source(*_COLUMNS, *_COLUMNS_OF_NOTES)})"
    devices: dict[str, DeviceTally] = defaultdict(DeviceTally)
    for row in rows.records(f"""
        SELECT device, op, tensor, status, {_CHECKED} AS checked, count(*) AS tensors FROM {source}
        GROUP BY ALL ORDER BY min(place)"""):
        device = devices[row["device"]]
        device.tensors[row["status"]] += row["tensors"]
        device.ops.add(row["op"])
        if row["checked"]:
            device.checked_ops.add(row["op"])
            device.checked_tensors.add(row["tensor"])
    for label, outcomes in count_outcomes(rows).items():
        devices[label].outcomes = outcomes
    kinds = {name: f"bool_or({condition})" for name, condition in _KINDS_OF_CASE.items()}
    for row in rows.count_cases(source, kinds, by=["device", "dtype"]):
        device, dtype = devices[row.pop("device")], row.pop("dtype")
        device.cases.update(row)
        device.cases_by_dtype[dtype] = row
    for row in rows.records(f"""
        SELECT device, library_bug, count(DISTINCT key) AS cases FROM {source}
        WHERE library_bug <> '' GROUP BY ALL"""):
        devices[row["device"]].library_bugs[row["library_bug"]] = row["cases"]
    for row in rows.records(f"""
        SELECT device, cause, if(rank <= {_KEPT_REASONS}, message, 'other reasons') AS reason,
            sum(tensors)::BIGINT AS tensors
        FROM (
            SELECT device, cause, message, count(*) AS tensors,
                row_number() OVER (PARTITION BY device, cause ORDER BY count(*) DESC, min(place)) AS rank
            FROM {source} WHERE status = 'unsupported' AND cause IN ['', '{UNDECLARED}']
            GROUP BY device, cause, message
        ) GROUP BY ALL ORDER BY min(rank)"""):
        device = devices[row["device"]]
        (device.undeclared if row["cause"] else device.unsupported)[row["reason"]] = row["tensors"]
    for row in rows.records(f"""
        SELECT * FROM {source} WHERE place IN (
            SELECT unnest(min(place, {_KEPT_FAILURES}))
            FROM (SELECT device, min(place) AS place FROM {source} WHERE failed GROUP BY device, key)
            GROUP BY device
        ) ORDER BY place"""):
        devices[row["device"]].failures.append(row)
    return devices


def make_ledger(manifest: Manifest, tallies: Mapping[str, DeviceTally]) -> Ledger:
    plan, planned = manifest.plan, manifest.shard.cases
    dropped = {
        "skipped_by_import": plan.imported.get("skipped", 0),
        "repeated": plan.imported.get("repeated", 0) + plan.duplicates,
        "invalid": plan.invalid.total(),
        "filtered": plan.filtered,
        "left_out_by_sample": max((plan.sampled_from or 0) - plan.own_cases, 0),
        "in_other_shards": plan.cases - planned,
    }
    devices = {label: _account(tallies.get(label, DeviceTally()), manifest) for label in manifest.labels}
    checked_ops = {op for one in tallies.values() for op in one.checked_ops}
    return Ledger(
        {"found": sum(dropped.values()) + planned, **dropped, "planned": planned},
        devices,
        sorted({op for one in tallies.values() for op in one.ops} - checked_ops),
    )


def _account(tally: DeviceTally, manifest: Manifest) -> DeviceLedger:
    """Each case counts once, by the worst of its tensors that the device took."""
    cases, tensors = tally.cases, manifest.shard.tensors or tally.tensors.total()
    return DeviceLedger(
        cases={
            "planned": manifest.shard.cases,
            "not_run": manifest.shard.cases - cases["run"],
            "unsupported": cases["run"] - cases["taken"],
            "passed": cases["taken"] - cases["failed or known"],
            "known": cases["failed or known"] - cases["failed"],
            "failed": cases["failed"],
        },
        tensors={
            "planned": tensors,
            "not_run": tensors - tally.tensors.total(),
            **{name: tally.outcomes[name] for name in (*_OUTCOMES, FORWARD_ONLY)},
        },
    )


def shortfalls(manifest: Manifest, tallies: Mapping[str, DeviceTally]) -> Iterator[str]:
    """A problem for each thing that was asked for, and that went unchecked with no declared limit."""
    yield from manifest.network.problems if manifest.network else ()
    if skipped := manifest.plan.imported.get("skipped"):
        found = counted(manifest.plan.imported["problems"], "convolution")
        yield (
            f"the import skipped {skipped:,} of {found}; follow its notes, or check only the others as a "
            "plain list: `sweep import SOURCE --out FILE`, or list(cases) after sweep.capture"
        )
    if invalid := manifest.plan.made_invalid:
        what, reason = next(iter(invalid.items()))
        others = f" and {len(invalid) - 1:,} more" if len(invalid) > 1 else ""
        yield (
            f"--set left no valid case of `{what}`{others}, as {reason}; "
            "set other values, or leave that out with --where"
        )
    for label, reason in manifest.broken_devices.items():
        yield f"{label} is installed but does not start; mend it, or name the other devices with -d: {reason}"
    for device in manifest.devices:
        label, required = device.label, device.require_checked or 0
        own = tallies.get(label, DeviceTally())
        for reason, count in own.undeclared.most_common(_SHOWN_REASONS):
            yield f"{label} left {counted(count, 'tensor')} unchecked: {reason}"
        tensors = _account(own, manifest).tensors
        owed = tensors["planned"] - tensors[FORWARD_ONLY]
        if not tensors["checked"] and tensors["known"]:
            yield f"{label} checked nothing, as every case that it ran is a known fault"
        elif not tensors["checked"]:
            yield f"{label} checked nothing, as it supports none of these cases"
        elif (share := tensors["checked"] / owed) < required / 100:
            yield (
                f"{label} checked {tensors['checked']:,} of {owed:,} tensors "
                f"({percent(share)}), and --require-checked asks for {required:g}%; "
                "sample the cases that it takes with --supported, or lower that share"
            )
