"""What a run records of itself in manifest.json. docs/reference.md says what each key means."""

from dataclasses import dataclass, field
from typing import Any

from sweep.model.census import Census
from sweep.model.job import DeviceInfo
from sweep.model.known_rule import KnownRule
from sweep.model.network import Network
from sweep.model.solution import SolutionFacts

FORMAT_VERSION = 2

# The failing tensors, by device and case line.
Failures = dict[str, dict[str, list[str]]]


@dataclass(frozen=True)
class StoredConfig:
    name: str
    path: str | None = None
    devices: list[str] | None = None
    text: str = ""


@dataclass(frozen=True)
class StoredShard:
    index: int
    of: int
    cases: int
    # None in a run that did not count them.
    tensors: int | None = None

    def __str__(self) -> str:
        return f"{self.index}/{self.of}"


@dataclass(frozen=True)
class Judging:
    baseline: str
    atol: float | None
    rtol: float | None
    strict: bool
    timeout: float | None
    repeat: int


@dataclass(frozen=True)
class RuleMet:
    """What became of the cases of one rule on one device. `rule` is its place among the run's rules."""

    rule: int
    text: str
    device: str
    covered: int
    failed: int
    known: int
    example_passes: bool = False


@dataclass(frozen=True)
class Known:
    rules: list[KnownRule]
    met: list[RuleMet]


@dataclass(frozen=True, kw_only=True)
class StoredDevice(DeviceInfo):
    """How a device was named, beside what it said of itself."""

    label: str
    argument: str
    back_end: str
    target: str
    options: dict[str, str]
    python: str | None = None
    # The parts of a merged run may differ in this.
    require_checked: float | None = None


@dataclass(frozen=True)
class DeviceLedger:
    cases: dict[str, int]
    tensors: dict[str, int]


@dataclass(frozen=True)
class Ledger:
    cases: dict[str, int]
    devices: dict[str, DeviceLedger]
    unchecked_ops: list[str]


@dataclass(frozen=True)
class RunPart:
    """One device's share of one run. A merged run keeps its parts, so that it can be merged again."""

    run: str
    device: str
    shard: int
    of: int
    hardware: str
    # Why it has not got all its rows.
    unfinished: str


@dataclass(frozen=True)
class Find:
    """A bug that a hunt met while it was under way."""

    device: str
    # Its status, and for an error also its cause.
    kind: str
    smallest: str
    rule: str
    # Whether the rule covers so few passing cases that the hunt can steer away from it.
    is_tight: bool


@dataclass(frozen=True)
class Hunt:
    seed: int
    minutes: float
    seconds: float = 0
    finds: list[Find] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Manifest:
    format_version: int = FORMAT_VERSION
    complete: bool
    problems: list[str]
    started: str
    finished: str | None
    command: list[str]
    config: StoredConfig
    options: dict[str, Any]
    plan: Census
    shard: StoredShard
    judging: Judging
    known: Known
    versions: dict[str, str]
    host: dict[str, str]
    ray: str | None = None
    devices: list[StoredDevice]
    failed_before: Failures = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    absent_devices: dict[str, str]
    broken_devices: dict[str, str] = field(default_factory=dict)
    # The file has these keys only where they have a value.
    network: Network | None = None
    solution: SolutionFacts | None = None
    ledger: Ledger | None = None
    hunt: Hunt | None = None
    merged_from: list[RunPart] | None = None

    @property
    def labels(self) -> list[str]:
        return [device.label for device in self.devices]

    def device(self, label: str) -> StoredDevice:
        return self.devices[self.labels.index(label)]

    def parts(self, run: str = "") -> list[RunPart]:
        """What each device was dealt. `run` names this run in its own parts."""
        if self.merged_from is not None:
            return self.merged_from
        why = "" if self.finished else "; ".join(self.problems) or "it is still going, or was killed"
        return [
            RunPart(run, one.label, self.shard.index, self.shard.of, one.hardware, why)
            for one in self.devices
        ]
