"""What the HTML, JUnit and Markdown reports all tell, read once."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from sweep.model.verdict import Status
from sweep.report.commands import case_command
from sweep.report.summary import Summary
from sweep.store.findings import read_findings
from sweep.store.query import IMPLEMENTATION, Query
from sweep.store.results import Results

EXAMPLES = 10
_KERNEL_FIGURES = ("cases", "failing_cases", "known_cases")


class Kind(NamedTuple):
    device: str
    op: str
    dtype: str
    tensor: str
    status: str
    failed: bool
    known: bool


@dataclass(frozen=True)
class Group:
    """A case has one row here, so `rows` counts cases too. Only what did not pass has examples."""

    kind: Kind
    rows: int
    examples: list[dict[str, Any]]


def read_groups(results: Results) -> list[Group]:
    keys = list(Kind._fields)
    counts: Counter[Kind] = Counter()
    kept = None
    notable = pc.field("failed") | pc.field("known") | (pc.field("status") == Status.UNSUPPORTED.value)
    for table in results.tables([*keys, "case", "message", "layers"]):
        for row in table.group_by(keys, use_threads=False).aggregate([([], "count_all")]).to_pylist():
            counts[Kind(*map(row.get, keys))] += row["count_all"]
        if some := table.filter(notable):
            some = pa.concat_tables([kept, some]) if kept else some
            some = some.take(pc.sort_indices(pc.binary_length(some["case"])))
            kept = some.filter(some.select(keys).to_pandas().groupby(keys).cumcount().to_numpy() < EXAMPLES)
    examples: dict[Kind, list[dict[str, Any]]] = {kind: [] for kind in counts}
    if kept:
        for row in kept.to_pylist():
            examples[Kind(*map(row.get, keys))].append(row)
    return [Group(kind, rows, examples[kind]) for kind, rows in counts.items()]


@dataclass(frozen=True)
class Failures:
    """The failing cases of one device, op, tensor and status, and the shortest of them."""

    device: str
    op: str
    tensor: str
    status: str
    cases: int
    command: str
    message: str


@dataclass(frozen=True)
class Overview:
    results: Results

    @cached_property
    def summary(self) -> Summary:
        return Summary.of(self.results)

    @cached_property
    def groups(self) -> list[Group]:
        return read_groups(self.results)

    @cached_property
    def findings(self) -> list[dict[str, Any]]:
        """Those of `sweep explain`, each with the `command` for its smallest case."""
        findings = read_findings(self.results.folder, self.results.labels) if self.results.folder else []
        rows = [vars(one) | {"case": one.minimal_case} for one in findings]
        return [row | {"command": case_command(row, self.results.manifest)} for row in rows]

    @cached_property
    def failures(self) -> list[Failures]:
        """The largest first."""
        joined: dict[tuple[str, str, str, str], list[Group]] = defaultdict(list)
        for group in self.groups:
            if (kind := group.kind).failed:
                joined[kind.device, kind.op, kind.tensor, kind.status].append(group)
        failures = []
        for key, groups in joined.items():
            row = min((group.examples[0] for group in groups), key=lambda row: len(row["case"]))
            cases = sum(group.rows for group in groups)
            failures.append(Failures(*key, cases, case_command(row, self.results.manifest), row["message"]))
        return sorted(failures, key=lambda one: -one.cases)

    @cached_property
    def kernels(self) -> list[list[str]]:
        """A header, then each implementation that a device named, the most used first. Empty without any."""
        if "kernel" not in self.results.columns:
            return []
        order = [("device", False), ("cases", True)]
        groups = Query(self.results).groups(["device", IMPLEMENTATION, "tensor"], order, None)[1]
        rows = [
            [*map(one.get, ("device", "kernel", "tensor")), *(f"{one[name]:,}" for name in _KERNEL_FIGURES)]
            for one in groups.filter(pc.field("kernel").is_valid()).to_pylist()
        ]
        return [["device", "kernel", "result", "cases", "failing", "known"], *rows] if rows else []

    @property
    def devices(self) -> list[tuple[str, str, str]]:
        """The label, the hardware and the versions of each."""
        return [
            (one["label"], one["hardware"], ", ".join(map(" ".join, one["versions"].items())))
            for one in (self.results.manifest or {}).get("devices", [])
        ]
