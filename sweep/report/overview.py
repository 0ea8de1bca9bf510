"""What the HTML, JUnit and Markdown reports all tell, read once."""

from collections import defaultdict
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from sweep.model.text import counted
from sweep.report.commands import case_command
from sweep.report.summary import Summary, VerdictLine
from sweep.store.findings import read_findings
from sweep.store.query import IMPLEMENTATION, Query
from sweep.store.results import Results
from sweep.store.rows import quoted

EXAMPLES = 10
_KERNEL_FIGURES = ("cases", "failing_cases", "known_cases")


class RowKind(NamedTuple):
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

    kind: RowKind
    rows: int
    examples: list[dict[str, Any]]


def read_groups(results: Results) -> list[Group]:
    kind, example = (
        quoted(RowKind._fields),
        quoted(("device", "tensor", "status", "case", "message", "layers")),
    )
    rows = results.records(f"""
        SELECT {kind}, count(*) AS rows,
            min_by(struct_pack({example}), length("case") * {results.count} + place, {EXAMPLES})
                FILTER (failed OR known OR status = 'unsupported') AS examples
        FROM {results.source(*RowKind._fields, "case", "message", "layers")}
        GROUP BY ALL ORDER BY min(place)""")
    return [
        Group(RowKind(*(row[name] for name in RowKind._fields)), row["rows"], row["examples"] or [])
        for row in rows
    ]


@dataclass(frozen=True)
class FailingCases:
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
    # For a night: its job's folder, and its verdict, which goes by what is new.
    state: Path | None = None
    night_verdict: list[VerdictLine] | None = None

    @property
    def verdict(self) -> list[VerdictLine]:
        return self.night_verdict or self.summary.verdict()

    @cached_property
    def summary(self) -> Summary:
        return Summary.of(self.results)

    @cached_property
    def groups(self) -> list[Group]:
        return read_groups(self.results)

    @cached_property
    def findings(self) -> list[dict[str, Any]]:
        """The findings of `sweep explain`, each with the `command` for its smallest case."""
        findings = read_findings(self.results.folder, self.results.labels) if self.results.folder else []
        rows = [asdict(one) | {"case": one.minimal_case} for one in findings]
        for row in rows:
            data = (self.summary.path / row["repro"]).with_suffix(".npz")
            about = {**row, "layers": "", **({"data": str(data)} if data.exists() else {})}
            row["command"] = case_command(about, self.results.manifest) or row["case"]
        return rows

    @property
    def unexplained(self) -> str:
        """Empty unless the findings leave some failing cases out."""
        left = []
        for label, tally in self.summary.tallies.items() if self.findings else ():
            own = [one for one in self.findings if one["device"] == label]
            numbers = {number for one in own for number in one["case_numbers"]}
            # An older finding has only its count.
            covered = len(numbers) + sum(one["count"] for one in own if not one["case_numbers"])
            if tally.cases["failed"] > covered:
                left.append(f"{counted(tally.cases['failed'] - covered, 'failing case')} on {label}")
        return f"The findings do not cover {' and '.join(left)}." if left else ""

    @cached_property
    def failures(self) -> list[FailingCases]:
        """The largest first."""
        joined: dict[tuple[str, str, str, str], list[Group]] = defaultdict(list)
        for group in self.groups:
            if (kind := group.kind).failed:
                joined[kind.device, kind.op, kind.tensor, kind.status].append(group)
        failures = []
        for key, groups in joined.items():
            row = min((group.examples[0] for group in groups), key=lambda row: len(row["case"]))
            cases = sum(group.rows for group in groups)
            failures.append(
                FailingCases(
                    *key, cases, case_command(row, self.results.manifest) or row["case"], row["message"]
                )
            )
        return sorted(failures, key=lambda one: -one.cases)

    @cached_property
    def kernels(self) -> list[list[str]]:
        """A header, then each implementation that a device named, the most used first. Empty without any."""
        if "kernel" not in self.results.columns:
            return []
        keys, order = ["device", IMPLEMENTATION, "tensor"], [("device", False), ("cases", True)]
        _, groups = Query(self.results).groups(keys, [*keys, *_KERNEL_FIGURES], order, None)
        rows = [
            [*(one[key] for key in keys), *(f"{one[name]:,}" for name in _KERNEL_FIGURES)]
            for table in groups
            for one in table.to_pylist()
            if one[IMPLEMENTATION] is not None
        ]
        return [["device", "kernel", "result", "cases", "failing", "known"], *rows] if rows else []

    @property
    def devices(self) -> list[tuple[str, str, str]]:
        """The label, the hardware and the versions of each."""
        return [
            (one.label, one.hardware, ", ".join(map(" ".join, one.versions.items())))
            for one in (self.results.manifest.devices if self.results.manifest else [])
        ]
