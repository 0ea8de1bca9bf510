"""Whether rows are all there: one for each planned case, device and tensor, with the stored verdicts."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sweep.model.errors import BadInput
from sweep.model.job import Array
from sweep.model.shard import Shard
from sweep.model.tensors import DECIDING_KEYS, TENSORS, tensors_for
from sweep.model.text import counted, listed
from sweep.store.folder import Manifest
from sweep.store.ledger import count_outcomes, distinct_rows

AUDITED_COLUMNS = ("case_number", "device", "tensor", *DECIDING_KEYS, "status", "failed", "known")
# Far more than a plan can have, so that a mistyped number cannot exhaust the memory.
_MOST_CASES = 2**27
_NAMED = 3

Tables = Callable[[Sequence[str]], Iterable[pa.Table]]


@dataclass
class Audit:
    # Each names rows of one device.
    missing: list[str] = field(default_factory=list)
    surplus: list[str] = field(default_factory=list)
    # By device: how many tensors have each outcome.
    outcomes: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))


def audit_run(path: Path, tables: Tables, manifest: Manifest) -> Audit:
    """Raises BadInput unless the rows are those that the manifest accounts for."""
    audit = audit_rows(tables, manifest["plan"]["cases"], manifest)
    faults = audit.missing + audit.surplus
    ledger = manifest.get("ledger") if manifest["finished"] and not faults else None
    if ledger:
        for label, counts in ledger["devices"].items():
            faults += [
                f"{label} has {counted(count, f'{name} row')} "
                f"where the run counted {counts['tensors'][name]:,}"
                for name, count in audit.outcomes[label].items()
                if count != counts["tensors"][name]
            ]
    if faults:
        cure = "restore the file, or start a new run"
        raise BadInput(f"{path}: its rows are not those of its manifest: {'; '.join(faults)}; {cure}")
    return audit


def audit_rows(tables: Tables, cases: int, manifest: Manifest | None) -> Audit:
    """Of a plan of so many cases. Without a manifest, each device that has a row must have them all."""
    if not 0 <= cases <= _MOST_CASES:
        return Audit(surplus=[f"no plan has {cases:,} cases"])
    audit = Audit()
    seen: dict[str, Array] = defaultdict(lambda: np.zeros((cases, len(TENSORS)), np.uint8))
    # Every case has an output. Its other tensors are known from any row of it.
    wanted = np.zeros((cases, len(TENSORS)), bool)
    wanted[:, 0] = True
    for table in tables(AUDITED_COLUMNS):
        numbers = table["case_number"].fill_null(-1).to_numpy()
        tensors = pc.index_in(table["tensor"], pa.array(TENSORS)).fill_null(-1).to_numpy()
        if (strays := (numbers < 0) | (numbers >= cases) | (tensors < 0)).any():
            return Audit(surplus=[f"a row has case_number {numbers[strays][0]}, which the plan lacks"])
        wanted[numbers] = _asked_for(table)
        for label in table["device"].unique().to_pylist():
            own = pc.equal(table["device"], label).to_numpy()
            np.add.at(seen[label].reshape(-1), numbers[own] * len(TENSORS) + tensors[own], np.uint8(1))
            audit.outcomes[label].update(count_outcomes(table.filter(own)))
    for label in dict.fromkeys([*(one["label"] for one in (manifest or {}).get("devices", [])), *seen]):
        dealt, owed = _dealt(label, cases, manifest)
        if (missing := wanted & owed[:, None] & (seen[label] == 0)).any():
            audit.missing.append(f"{label} lacks {_described(missing, wanted, tables)}")
        if (doubled := seen[label] > 1).any():
            audit.surplus.append(f"{label} has doubled {_described(doubled, wanted, tables)}")
        if (foreign := (seen[label] > 0) & ~(wanted & dealt[:, None])).any():
            audit.surplus.append(f"{label} has unplanned {_described(foreign, wanted, tables)}")
    return audit


def _asked_for(table: pa.Table) -> Array:
    """For each row, which tensors its case has."""
    rows, places = distinct_rows(table, DECIDING_KEYS)
    asked = [[name in tensors_for(*row.values())[1] for name in TENSORS] for row in rows]
    marks: Array = np.array(asked, bool).reshape(-1, len(TENSORS))[places]
    return marks


def _dealt(label: str, cases: int, manifest: Manifest | None) -> tuple[Array, Array]:
    """Which of the plan's cases the device was given, and which of those it has finished."""
    dealt, owed = np.full((2, cases), manifest is None)
    if manifest:
        for shard, finished in _shards(label, manifest):
            for stretch in shard.stretches(cases):
                dealt[stretch.start : stretch.stop], owed[stretch.start : stretch.stop] = True, finished
    return dealt, owed


def _shards(label: str, manifest: Manifest) -> Iterator[tuple[Shard, bool]]:
    if "merged_from" in manifest:
        parts = (part for part in manifest["merged_from"] if part["device"] == label)
        yield from ((Shard(part["shard"], part["of"]), not part["unfinished"]) for part in parts)
    elif any(device["label"] == label for device in manifest["devices"]):
        yield Shard(manifest["shard"]["index"], manifest["shard"]["of"]), bool(manifest["finished"])


def _described(marks: Array, wanted: Array, tables: Tables) -> str:
    """A case that has no row at all has no line either, and goes by its number."""
    numbers = np.flatnonzero(marks.any(axis=1))
    lines: dict[int, str] = {}
    for table in tables(["case_number", "case"]):
        some = table.filter(pc.field("case_number").isin(numbers[:_NAMED]))
        lines.update(zip(some["case_number"].to_pylist(), some["case"].to_pylist(), strict=True))
    names = []
    for number in numbers[:_NAMED].tolist():
        whole = (marks[number] == wanted[number]).all()
        tensors = "" if whole else " and ".join(np.compress(marks[number], TENSORS)) + " of "
        names.append(f"{tensors}case {number}" + (f" `{lines[number]}`" if number in lines else ""))
    return f"rows of {counted(len(numbers), 'case')}: {listed(names, len(numbers))}"
