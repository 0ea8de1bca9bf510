"""A run's folder: its files, and reading them."""

import json
import os
import shlex
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from sweep.model.errors import BadInput
from sweep.store.export import replacing
from sweep.store.journal import Journal

FORMAT_VERSION = 1

Manifest = dict[str, Any]


def now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="seconds")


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
    def journal(self) -> Path:
        """There only until every case has its rows."""
        return self.path / "progress.sqlite"

    def resume_command(self, manifest: Manifest) -> str:
        cluster = ["--ray", manifest["ray"]] if manifest.get("ray") else []
        return shlex.join(["sweep", "run", str(self.path), "--resume", *cluster])

    def holds_a_run(self) -> bool:
        return any(map(os.path.lexists, (self.manifest, self.parquet, self.csv, self.journal)))

    def read_manifest(self) -> Manifest:
        try:
            manifest: Manifest = json.loads(self.manifest.read_text(encoding="utf-8-sig"))
            newer = manifest["format_version"] > FORMAT_VERSION
        except OSError as error:
            raise BadInput(
                f"{self.manifest}: {error.strerror}; name a folder that `sweep run` wrote"
            ) from None
        except (ValueError, KeyError, TypeError):
            raise BadInput(
                f"{self.manifest}: this is not a manifest of sweep's; restore it or start anew"
            ) from None
        if newer:
            raise BadInput(
                f"{self.manifest}: format_version is {manifest['format_version']}, and this sweep reads "
                f"up to {FORMAT_VERSION}; upgrade sweep"
            )
        return manifest

    def write_manifest(self, manifest: Manifest) -> None:
        with replacing(self.manifest) as file:
            file.write(json.dumps(manifest, indent=2, default=str).encode() + b"\n")

    def tables(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """The rows in the order of the plan, a piece at a time; also of a run that is still going."""
        if self.journal.exists():
            try:
                with closing(Journal(self.journal)) as journal:
                    yield from (table.select(columns) if columns else table for table in journal.tables())
            except sqlite3.DatabaseError as error:
                raise damaged(self.journal, error) from None
        elif self.parquet.exists() or self.read_manifest().get("finished"):
            yield from self.exported_tables(columns)

    def exported_tables(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        try:
            with pyarrow.parquet.ParquetFile(self.parquet) as file:
                yield from (pa.Table.from_batches([batch]) for batch in file.iter_batches(columns=columns))
        except (OSError, pa.ArrowException) as error:
            raise damaged(self.parquet, error) from None


def damaged(path: Path, error: Exception) -> BadInput:
    return BadInput(f"{path} cannot be read ({error}); restore it or start a new run")
