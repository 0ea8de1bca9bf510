"""The account of a run, from its source to its verdict. docs/results.md says what each count means."""

from collections.abc import Iterator, Mapping
from typing import Any

from sweep.model.text import percent
from sweep.store.folder import Manifest
from sweep.store.tally import OUTCOMES, DeviceTally

Ledger = dict[str, Any]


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
