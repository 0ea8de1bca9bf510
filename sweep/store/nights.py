"""What a nightly job keeps between nights: the last good run, and the failing cases to run again."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from sweep.model.errors import BadInput
from sweep.model.status import Status
from sweep.store.export import replacing
from sweep.store.folder import FORMAT_VERSION, RunFolder
from sweep.store.results import Results

# The lines of the failing cases, by the device that they fail on.
Carried = dict[str, list[str]]


@dataclass(frozen=True)
class NightState:
    path: Path

    @property
    def good(self) -> RunFolder:
        return RunFolder(self.path / "good")

    @property
    def _carried(self) -> Path:
        return self.path / "carried.json"

    def read_carried(self) -> Carried:
        try:
            failing = json.loads(self._carried.read_bytes())["failing"]
            if not all(isinstance(lines, list) for lines in failing.values()):
                raise TypeError
            return {label: list(map(str, lines)) for label, lines in failing.items()}
        except FileNotFoundError:
            return {}
        except OSError as error:
            raise BadInput(f"{self._carried}: {error.strerror}; name a folder as the state") from None
        except (ValueError, KeyError, TypeError, AttributeError):
            raise BadInput(
                f"{self._carried} is damaged; restore it, or remove it to forget its cases"
            ) from None

    def write_carried(self, carried: Carried) -> None:
        with replacing(self._carried) as file:
            file.write(
                json.dumps({"format_version": FORMAT_VERSION, "failing": carried}, indent=2).encode() + b"\n"
            )

    def keep_as_good(self, run: RunFolder) -> None:
        """The first one appears whole, so that a night which is cut short leaves no folder without a run."""
        target = self.good if self.good.path.exists() else RunFolder(self.path / ".good.part")
        target.path.mkdir(exist_ok=True)
        for source, copy in ((run.parquet, target.parquet), (run.manifest, target.manifest)):
            with source.open("rb") as original, replacing(copy) as file:
                shutil.copyfileobj(original, file)
        target.path.rename(self.good.path)


def carry_forward(carried: Carried, tonight: Results) -> Carried:
    """A case leaves only when the device that failed it has checked it again and nothing failed."""
    lines = pa.array([line for some in carried.values() for line in some], pa.string())
    failing: dict[str, dict[str, None]] = {label: {} for label in (*carried, *tonight.labels)}
    checked = set()
    for table in tonight.tables(["case", "device", "status", "failed"]):
        for row in table.filter(pc.field("failed") | pc.field("case").isin(lines)).to_pylist():
            if row["status"] != Status.UNSUPPORTED:
                checked.add((row["device"], row["case"]))
            if row["failed"]:
                failing[row["device"]][row["case"]] = None
    for label, some in carried.items():
        failing[label] |= dict.fromkeys(line for line in some if (label, line) not in checked)
    return {label: list(some) for label, some in failing.items() if some}
