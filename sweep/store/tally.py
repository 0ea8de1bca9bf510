"""What a run's rows add up to."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sweep.model.status import Status

_KEPT_FAILURES = 5
_KEPT_REASONS = 1000
_COLUMNS = ("case", "device", "tensor", "status", "failed", "known", "unstable", "weak", "message")
_NO_TENSOR = [s.value for s in (Status.UNSUPPORTED, Status.ERROR, Status.CRASH, Status.TIMEOUT)]
_BASELINE_COLUMNS = ("baseline", "baseline_n_diff", "baseline_n_over_tolerance")


@dataclass
class DeviceTally:
    tensors: Counter[str] = field(default_factory=Counter)  # by status
    # How many cases have a row of each kind that `_kinds` names.
    cases: Counter[str] = field(default_factory=Counter)
    unsupported: Counter[str] = field(default_factory=Counter)  # tensors, by reason
    baselines: set[str] = field(default_factory=set)
    # The first failing row of the first failing cases.
    failures: list[dict[str, Any]] = field(default_factory=list)

    @property
    def checked_nothing(self) -> bool:
        """It gave no tensor to judge, and nothing that fails the run either."""
        return not self.cases["failed"] and not any(
            n for name, n in self.tensors.items() if name not in _NO_TENSOR
        )


def tally(tables: Callable[[Sequence[str]], Iterable[pa.Table]]) -> dict[str, DeviceTally]:
    """`tables` gives the rows, with the columns that it is asked for."""
    devices: dict[str, DeviceTally] = defaultdict(DeviceTally)
    # A case's rows are neighbours, but may lie in two tables.
    last_case: dict[tuple[str, str], str] = {}
    for table in tables((*_COLUMNS, *_BASELINE_COLUMNS)):
        for label in table["device"].unique().to_pylist():
            rows, device = table.filter(pc.field("device") == label), devices[label]
            device.tensors.update(count_values(rows["status"]))
            device.baselines.update(rows["baseline"].drop_null().unique().to_pylist())
            for kind, condition in _kinds(rows).items():
                if cases := rows["case"].filter(condition).unique():
                    device.cases[kind] += len(cases) - (cases[0].as_py() == last_case.get((label, kind)))
                    last_case[label, kind] = cases[-1].as_py()
            _add_examples(device, rows)
    return devices


def idle_devices(labels: Iterable[str], tallies: Mapping[str, DeviceTally]) -> list[str]:
    """A problem for each device that ran all its cases and checked nothing."""
    causes = ("it supports none of these cases", "every case that it ran is a known fault")
    return [
        f"{label} checked nothing, as {causes[tallies[label].cases['known'] > 0]}"
        for label in labels
        if tallies[label].checked_nothing
    ]


def count_values(column: pa.ChunkedArray) -> dict[str, int]:
    return {one["values"]: one["counts"] for one in column.value_counts().to_pylist()}


def _kinds(rows: pa.Table) -> dict[str, pa.ChunkedArray]:
    return {
        "run": rows["case"].is_valid(),
        "failed": rows["failed"],
        "known": rows["known"],
        "unstable": rows["unstable"],
        "weak": pc.and_not(rows["weak"], pc.or_(rows["failed"], rows["known"])),
        "compared": rows["baseline_n_diff"].is_valid(),
        "differs": pc.greater(rows["baseline_n_diff"], 0),
        "over_tolerance": pc.greater(rows["baseline_n_over_tolerance"], 0),
    }


def _add_examples(device: DeviceTally, rows: pa.Table) -> None:
    reasons = rows["message"].filter(pc.equal(rows["status"], Status.UNSUPPORTED.value))
    for reason, count in count_values(reasons).items():
        room = reason in device.unsupported or len(device.unsupported) < _KEPT_REASONS
        device.unsupported[reason if room else "other reasons"] += count
    for row in rows.filter(pc.field("failed")).slice(0, 4 * _KEPT_FAILURES).to_pylist():
        if len(device.failures) < _KEPT_FAILURES and all(
            row["case"] != kept["case"] for kept in device.failures
        ):
            device.failures.append(row)
