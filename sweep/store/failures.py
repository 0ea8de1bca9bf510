"""Failures that a later run has to check again, and the folder in which a nightly job keeps them."""

import json
import shutil
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from sweep.model.errors import BadInput
from sweep.model.verdict import Status
from sweep.store.export import replacing
from sweep.store.folder import RunFolder
from sweep.store.manifest import FORMAT_VERSION, Failures
from sweep.store.migration import todays_carried
from sweep.store.records import as_record, write_json
from sweep.store.results import open_run
from sweep.store.rows import Rows


def failures_in(rows: Rows, where: str = "failed") -> Failures:
    found: Failures = defaultdict(dict)
    for table in rows.tables(["device", "case", "tensor", "failed", "known"], where):
        for row in table.to_pylist():
            found[row["device"]].setdefault(row["case"], []).append(row["tensor"])
    return dict(found)


def unchecked(failures: Failures, rows: Rows) -> tuple[Failures, Failures]:
    """The failures that are `unsupported` in these rows, and those whose case the rows lack."""
    if not failures:
        return {}, {}
    declined: Failures = defaultdict(dict)
    absent = {label: dict(cases) for label, cases in failures.items()}
    is_among_them = '"case" IN (SELECT unnest($lines::TEXT[]))'
    for table in rows.tables(["device", "case", "tensor", "status"], is_among_them, lines=lines_of(failures)):
        for row in table.to_pylist():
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
    def nights(self) -> Path:
        return self.path / "nights"

    @property
    def _carried(self) -> Path:
        return self.path / "carried.json"

    def read_carried(self) -> Failures:
        try:
            stored = json.loads(self._carried.read_bytes())
            return as_record(todays_carried(stored, self._checked_when_good), Failures)
        except FileNotFoundError:
            return {}
        except OSError as error:
            raise BadInput(f"{self._carried}: {error.strerror}; name a folder as the state") from None
        except (ValueError, KeyError, TypeError, AttributeError):
            raise BadInput(
                f"{self._carried} is damaged; restore it, or remove it to forget its cases"
            ) from None

    def _checked_when_good(self) -> dict[str, list[str]]:
        """The tensors that each device of the last good night checked in any case."""
        if not self.good.path.exists():
            return {}
        with open_run(self.good) as run:
            found = run.records(f"""
                SELECT device, list(DISTINCT tensor) AS tensors
                FROM {run.source("device", "tensor", "status")}
                WHERE status <> 'unsupported' GROUP BY device""")
        return {row["device"]: row["tensors"] for row in found}

    def write_carried(self, carried: Failures) -> None:
        failing = {label: list(cases) for label, cases in carried.items()}
        write_json(self._carried, {"format_version": FORMAT_VERSION, "failing": failing, "tensors": carried})

    def keep_as_good(self, run: RunFolder) -> None:
        """The first one appears whole, so that a night which is cut short leaves no folder without a run."""
        target = self.good if self.good.path.exists() else RunFolder(self.path / ".good.part")
        target.path.mkdir(exist_ok=True)
        for source, copy in ((run.parquet, target.parquet), (run.manifest, target.manifest)):
            with source.open("rb") as original, replacing(copy) as file:
                shutil.copyfileobj(original, file)
        target.path.rename(self.good.path)
