"""Failures that a later run has to check again, and the folder in which a nightly job keeps them."""

import json
import shutil
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from sweep.model.errors import BadInput
from sweep.model.tensors import TENSORS
from sweep.model.verdict import Status
from sweep.store.audit import Tables
from sweep.store.export import replacing, write_whole
from sweep.store.folder import RunFolder
from sweep.store.migration import FORMAT_VERSION

# The failing tensors, by device and case line.
Failures = dict[str, dict[str, list[str]]]


def failures_in(tables: Tables) -> Failures:
    found: Failures = defaultdict(dict)
    for table in tables(["device", "case", "tensor", "failed"]):
        for row in table.filter(pc.field("failed")).to_pylist():
            found[row["device"]].setdefault(row["case"], []).append(row["tensor"])
    return dict(found)


def unchecked(failures: Failures, tables: Tables) -> tuple[Failures, Failures]:
    """Those that are `unsupported` in these rows, and those whose case the rows lack."""
    declined: Failures = defaultdict(dict)
    absent = {label: dict(cases) for label, cases in failures.items()}
    lines = pa.array(lines_of(failures), pa.string())
    if not failures:
        return {}, {}
    for table in tables(["device", "case", "tensor", "status"]):
        for row in table.filter(pc.field("case").isin(lines)).to_pylist():
            label, line = row["device"], row["case"]
            absent.get(label, {}).pop(line, None)
            if row["status"] == Status.UNSUPPORTED and row["tensor"] in failures.get(label, {}).get(line, ()):
                declined[label].setdefault(line, []).append(row["tensor"])
    return dict(declined), {label: cases for label, cases in absent.items() if cases}


def joined(*parts: Failures) -> Failures:
    whole: Failures = defaultdict(dict)
    for part in parts:
        for label, cases in part.items():
            for line, tensors in cases.items():
                whole[label][line] = list(dict.fromkeys([*whole[label].get(line, ()), *tensors]))
    return dict(whole)


def lines_of(failures: Failures) -> list[str]:
    return list(dict.fromkeys(line for cases in failures.values() for line in cases))


@dataclass(frozen=True)
class NightState:
    path: Path

    @property
    def good(self) -> RunFolder:
        return RunFolder(self.path / "good")

    @property
    def _carried(self) -> Path:
        return self.path / "carried.json"

    def read_carried(self) -> Failures:
        """An earlier release did not store which tensors failed, so then all that the device has count."""
        try:
            stored = json.loads(self._carried.read_bytes())
            failing, tensors = stored["failing"], stored.get("tensors", {})
            if not all(isinstance(lines, list) for lines in failing.values()):
                raise TypeError
            usual = {} if "tensors" in stored else self._checked_when_good()
            return {
                label: {
                    str(line): list(tensors.get(label, {}).get(line, usual.get(label, TENSORS)))
                    for line in lines
                }
                for label, lines in failing.items()
            }
        except FileNotFoundError:
            return {}
        except OSError as error:
            raise BadInput(f"{self._carried}: {error.strerror}; name a folder as the state") from None
        except (ValueError, KeyError, TypeError, AttributeError):
            raise BadInput(
                f"{self._carried} is damaged; restore it, or remove it to forget its cases"
            ) from None

    def _checked_when_good(self) -> dict[str, list[str]]:
        """For each device of the last good night, the tensors that it checked in any case."""
        found: set[tuple[str, str]] = set()
        if self.good.path.exists():
            for table in self.good.tables(["device", "tensor", "status"]):
                checked = table.filter(pc.field("status") != Status.UNSUPPORTED.value)
                found.update(zip(checked["device"].to_pylist(), checked["tensor"].to_pylist(), strict=True))
        return {label: [name for name in TENSORS if (label, name) in found] for label, _ in found}

    def write_carried(self, carried: Failures) -> None:
        failing = {label: list(cases) for label, cases in carried.items()}
        stored = {"format_version": FORMAT_VERSION, "failing": failing, "tensors": carried}
        write_whole(self._carried, json.dumps(stored, indent=2).encode() + b"\n")

    def keep_as_good(self, run: RunFolder) -> None:
        """The first one appears whole, so that a night which is cut short leaves no folder without a run."""
        target = self.good if self.good.path.exists() else RunFolder(self.path / ".good.part")
        target.path.mkdir(exist_ok=True)
        for source, copy in ((run.parquet, target.parquet), (run.manifest, target.manifest)):
            with source.open("rb") as original, replacing(copy) as file:
                shutil.copyfileobj(original, file)
        target.path.rename(self.good.path)
