"""What a run's rows add up to."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sweep.model.status import Status
from sweep.store.folder import RunFolder

_KEPT_FAILURES = 5
_KEPT_REASONS = 1000
_COLUMNS = ("case", "device", "tensor", "status", "failed", "known", "unstable", "weak", "message")
_NO_TENSOR = [s.value for s in (Status.UNSUPPORTED, Status.ERROR, Status.CRASH, Status.TIMEOUT)]
_BASELINE_COLUMNS = ("baseline_n_diff", "baseline_n_over_tolerance")


@dataclass
class DeviceTally:
    tensors: Counter[str] = field(default_factory=Counter)  # by status
    # How many cases have a row of each kind that `_kinds` names.
    cases: Counter[str] = field(default_factory=Counter)
    unsupported: Counter[str] = field(default_factory=Counter)  # tensors, by reason
    # The first failing row of the first failing cases.
    failures: list[dict[str, Any]] = field(default_factory=list)

    @property
    def checked_nothing(self) -> bool:
        """It gave no tensor to judge, and nothing that fails the run either."""
        return not self.cases["failed"] and not any(
            n for name, n in self.tensors.items() if name not in _NO_TENSOR
        )


def tally(folder: RunFolder) -> dict[str, DeviceTally]:
    devices: dict[str, DeviceTally] = defaultdict(DeviceTally)
    # A case's rows are neighbours, but may lie in two tables.
    last_case: dict[tuple[str, str], str] = {}
    for table in folder.tables((*_COLUMNS, *_BASELINE_COLUMNS)):
        for label in table["device"].unique().to_pylist():
            rows, device = table.filter(pc.field("device") == label), devices[label]
            device.tensors.update(rows["status"].to_pylist())
            for kind, condition in _kinds().items():
                if cases := rows.filter(condition)["case"].unique().to_pylist():
                    device.cases[kind] += len(cases) - (cases[0] == last_case.get((label, kind)))
                    last_case[label, kind] = cases[-1]
            _add_examples(device, rows)
    return devices


def _kinds() -> dict[str, pc.Expression]:
    return {
        "run": pc.scalar(True),
        "failed": pc.field("failed"),
        "known": pc.field("known"),
        "unstable": pc.field("unstable"),
        "weak": pc.field("weak") & ~pc.field("failed") & ~pc.field("known"),
        "compared": pc.field("baseline_n_diff").is_valid(),
        "differs": pc.field("baseline_n_diff") > 0,
        "over_tolerance": pc.field("baseline_n_over_tolerance") > 0,
    }


def _add_examples(device: DeviceTally, rows: pa.Table) -> None:
    for reason in rows.filter(pc.field("status") == Status.UNSUPPORTED.value)["message"].to_pylist():
        room = reason in device.unsupported or len(device.unsupported) < _KEPT_REASONS
        device.unsupported[reason if room else "other reasons"] += 1
    for row in rows.filter(pc.field("failed")).slice(0, 4 * _KEPT_FAILURES).to_pylist():
        if len(device.failures) < _KEPT_FAILURES and all(
            row["case"] != kept["case"] for kept in device.failures
        ):
            device.failures.append(row)
