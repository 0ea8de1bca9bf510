"""A run's folder: its files, and reading them."""

import json
import os
import shlex
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime, timezone
from functools import cache
from pathlib import Path
from typing import Any

import pyarrow as pa

from sweep.model.errors import BadInput
from sweep.store.export import open_parquet, regroup, write_whole
from sweep.store.journal import Journal
from sweep.store.migration import FORMAT_VERSION, todays_manifest, todays_rows
from sweep.store.schema import SCHEMA

Manifest = dict[str, Any]

_DEVICE = dict.fromkeys(("label", "argument", "back_end", "target", "platform", "hardware"), str)
_DEVICE_TABLES = dict.fromkeys(("options", "versions", "flags", "files"), dict)
# What every manifest has, with the types.
_FORM = {
    "complete": bool,
    "problems": [str],
    "started": str,
    "finished": str | None,
    "config": {"name": str},
    "plan": {
        **dict.fromkeys(("cases", "added", "filtered", "duplicates"), int),
        "invalid": dict,
        "sampled_from": int | None,
        "digest": str,
    },
    "shard": dict.fromkeys(("index", "of", "cases"), int),
    "judging": {"strict": bool, "repeat": int},
    "known": {"rules": [dict], "met": [dict]},
    "devices": [{**_DEVICE, **_DEVICE_TABLES}],
    **dict.fromkeys(("options", "versions", "host", "absent_devices"), dict),
}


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
        return shlex.join(
            ["sweep", "hunt" if "hunt" in manifest else "run", str(self.path), "--resume", *cluster]
        )

    def holds_a_run(self) -> bool:
        return any(map(os.path.lexists, (self.manifest, self.parquet, self.csv, self.journal)))

    def read_manifest(self) -> Manifest:
        try:
            manifest: Manifest = json.loads(self.manifest.read_text(encoding="utf-8-sig"))
            newer = manifest["format_version"] > FORMAT_VERSION
            if not newer and not _fits(manifest, _FORM):
                raise ValueError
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
        return todays_manifest(manifest)

    def write_manifest(self, manifest: Manifest) -> None:
        write_whole(self.manifest, json.dumps(manifest, indent=2, default=str).encode() + b"\n")

    def tables(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """The rows in the order of the plan, a piece at a time; also of a run that is still going."""
        if self.journal.exists():
            try:
                with closing(Journal(self.journal)) as journal:
                    yield from self._in_todays_form(regroup(journal.tables()), columns)
            except sqlite3.DatabaseError as error:
                raise damaged(self.journal, error) from None
        elif self.parquet.exists() or self.read_manifest()["finished"]:
            yield from self.exported_tables(columns)

    def exported_tables(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        try:
            with open_parquet(self.parquet) as file:
                has_them = set(file.schema_arrow.names).issuperset(columns or ())
                batches = file.iter_batches(columns=columns if has_them else None)
                yield from self._in_todays_form((pa.Table.from_batches([one]) for one in batches), columns)
        except (OSError, KeyError, pa.ArrowException) as error:
            raise damaged(self.parquet, error) from None

    def _in_todays_form(
        self, tables: Iterable[pa.Table], columns: Sequence[str] | None
    ) -> Iterator[pa.Table]:
        """Only the manifest is sure to tell `case_count`, and pandas saves other types."""
        names = columns or SCHEMA.names
        cases = cache(lambda: self.read_manifest()["plan"]["cases"])
        for table in tables:
            present = set(table.column_names)
            kept = pa.schema(one for one in SCHEMA if one.name in present)
            ours = table if table.schema == kept else table.select(kept.names).cast(kept)
            if not present.issuperset({*names} - {"case_count"}):
                ours = todays_rows(ours)
            counts = {"case_count": pa.repeat(cases(), len(ours))} if "case_count" in names else {}
            yield pa.table({name: counts[name] if name in counts else ours[name] for name in names})


def _fits(value: Any, form: Any) -> bool:
    if isinstance(form, dict):
        return isinstance(value, dict) and all(key in value and _fits(value[key], form[key]) for key in form)
    if isinstance(form, list):
        return isinstance(value, list) and all(_fits(item, form[0]) for item in value)
    return isinstance(value, form)


def damaged(path: Path, error: Exception) -> BadInput:
    return BadInput(f"{path} cannot be read ({error}); restore it or start a new run")
