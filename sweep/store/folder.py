"""A run's folder: the names of its files, and its manifest."""

import json
import os
import shlex
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path

from sweep.model.errors import BadInput
from sweep.store.manifest import FORMAT_VERSION, Manifest
from sweep.store.migration import todays_manifest
from sweep.store.records import as_plain, as_record, write_json


def now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="seconds")


def read_manifest(path: Path) -> Manifest:
    try:
        stored = json.loads(path.read_bytes())
        if stored["format_version"] > FORMAT_VERSION:
            raise BadInput(
                f"{path}: format_version is {stored['format_version']}, and this sweep reads "
                f"up to {FORMAT_VERSION}; upgrade sweep"
            )
        return as_record(todays_manifest(stored), Manifest)
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}; name a folder that `sweep run` wrote") from None
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise BadInput(
            f"{path}: this is not a manifest of sweep's ({cause}); restore it or start anew"
        ) from None


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def manifest(self) -> Path:
        return self.path / "manifest.json"

    @property
    def parquet(self) -> Path:
        return self.path / "results.parquet"

    @property
    def csv(self) -> Path:
        return self.path / "results.csv"

    @property
    def findings(self) -> Path:
        return self.path / "findings.json"

    @property
    def order(self) -> Path:
        return self.path / "order.arrow"

    @property
    def journal(self) -> Path:
        """It is there only until every case has its rows."""
        return self.path / "progress.sqlite"

    def resume_command(self, manifest: Manifest) -> str:
        command = ["sweep", "hunt" if manifest.hunt else "run", str(self.path), "--resume"]
        return shlex.join([*command, "--ray", manifest.ray] if manifest.ray else command)

    def holds_a_run(self) -> bool:
        return any(map(os.path.lexists, (self.manifest, self.parquet, self.csv, self.journal)))

    def read_manifest(self) -> Manifest:
        return read_manifest(self.manifest)

    def write_manifest(self, manifest: Manifest) -> None:
        absent = {
            name
            for name in ("network", "solution", "ledger", "hunt", "merged_from")
            if getattr(manifest, name) is None
        }
        write_json(
            self.manifest, {name: one for name, one in as_plain(manifest).items() if name not in absent}
        )
