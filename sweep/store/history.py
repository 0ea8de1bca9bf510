"""Every night's rows, kept as one table, and what they say together."""

import itertools
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from sweep.model.errors import BadInput
from sweep.store.conditions import changes_between
from sweep.store.export import for_pandas, regroup, replacing, write_whole
from sweep.store.folder import read_manifest
from sweep.store.manifest import Manifest
from sweep.store.results import Results
from sweep.store.rows import CASE_KEY, Rows
from sweep.store.schema import SCHEMA

WITH_THE_NIGHT = pa.schema([("night", pa.string()), ("versions", pa.string()), *SCHEMA])
_NAME = re.compile(r"\d{4}-\d\d-\d\d-\d{6}(-\d+)?")
Record = dict[str, Any]


def night_name(time: str) -> str:
    """From a time as a manifest has it, in UTC."""
    return time[:19].replace(":", "").replace("T", "-")


def history_folder(state: Path) -> Path:
    return state / "history"


def _manifest_path(state: Path, night: str) -> Path:
    """Readers of a folder of parquet files pass over a name that starts so."""
    return history_folder(state) / f"_{night}.json"


def add_night(state: Path, run: Results) -> None:
    """A run that is there already is replaced."""
    assert run.folder
    assert run.manifest
    stored, start = run.folder.manifest.read_bytes(), night_name(run.manifest.started)
    if _NAME.fullmatch(run.folder.path.name) and run.folder.path.parent == state / "nights":
        start = run.folder.path.name
    names = (start + (f"-{n}" if n > 1 else "") for n in itertools.count(1))
    night = next(
        one
        for one in names
        if not (path := _manifest_path(state, one)).exists() or path.read_bytes() == stored
    )
    versions = [", ".join(map(" ".join, one.versions.items())) for one in run.manifest.devices]
    history_folder(state).mkdir(parents=True, exist_ok=True)
    write_whole(_manifest_path(state, night), stored)
    with (
        replacing(history_folder(state) / f"{night}.parquet") as file,
        pyarrow.parquet.ParquetWriter(file, for_pandas(WITH_THE_NIGHT), compression="zstd") as writer,
    ):
        for table in regroup(run.tables(SCHEMA.names)):
            own = pa.array(versions).take(pc.index_in(table["device"], pa.array(run.manifest.labels)))
            writer.write_table(
                pa.table([pa.repeat(night, len(table)), own, *table.columns], schema=WITH_THE_NIGHT)
            )


@dataclass(frozen=True)
class History:
    """A case is bad on a night if one of its tensors failed, in a known way or not."""

    rows: Rows
    manifests: dict[str, Manifest]

    @cached_property
    def _cases(self) -> str:
        """A table of each checked case on each device and night, and what it was when it was last checked."""
        columns = ("night", "device", "case_id", "status", "failed", "known", "unstable")
        return self.rows.keep(f"""
            SELECT *, lag(is_bad) OVER earlier AS was_bad, lag(night) OVER earlier AS night_before FROM (
                SELECT night, device, {CASE_KEY} AS key, bool_or(failed) AS failed,
                    bool_or(failed OR known) AS is_bad, bool_or(unstable) AS unstable
                FROM {self.rows.source(*columns)} WHERE status <> 'unsupported' GROUP BY ALL
            ) WINDOW earlier AS (PARTITION BY device, key ORDER BY night)""")

    @property
    def _lines(self) -> str:
        source = self.rows.source("case_id", "case", "failed", "known", "unstable")
        return f'(SELECT DISTINCT {CASE_KEY} AS key, "case" FROM {source} WHERE failed OR known OR unstable)'

    @cached_property
    def nights(self) -> list[Record]:
        """The counts of cases for each night and device."""
        return self.rows.records(f"""
            SELECT night, device, count(*) AS cases, count(*) FILTER (failed) AS failing,
                count(*) FILTER (is_bad AND NOT failed) AS known,
                count(*) FILTER (failed AND was_bad IS NOT TRUE) AS new,
                count(*) FILTER (was_bad AND NOT is_bad) AS fixed
            FROM {self._cases} GROUP BY ALL ORDER BY night, device""")

    def onsets(self) -> list[Record]:
        """The cases that failed when they last ran, by the night since which they have been bad."""
        return self.rows.records(f"""
            SELECT device, since, passed, count(*) AS cases, min_by("case", length("case")) AS example FROM (
                SELECT device, key, max(night) FILTER (was_bad IS NOT TRUE) AS since,
                    max(night) FILTER (NOT is_bad) AS passed
                FROM {self._cases} GROUP BY device, key HAVING max_by(failed, night)
            ) JOIN {self._lines} USING (key) GROUP BY ALL ORDER BY since, device, cases DESC""")

    def now_unsupported(self) -> list[Record]:
        """The cases of which a device once checked a tensor that it declined when it last met it."""
        source = self.rows.source("night", "device", "case_id", "case", "tensor", "status")
        return self.rows.records(f"""
            SELECT device, count(DISTINCT line) AS cases, min_by(line, length(line)) AS example FROM (
                SELECT device, max("case") FILTER (status = 'unsupported') AS line FROM {source}
                GROUP BY device, {CASE_KEY}, tensor
                HAVING max_by(status, night) = 'unsupported' AND bool_or(status <> 'unsupported')
            ) GROUP BY ALL ORDER BY device""")

    def flaky(self) -> list[Record]:
        """A case is flaky if its reruns differed, or if it went bad again after it had come right."""
        return self.rows.records(f"""
            SELECT device, "case", count(*) FILTER (is_bad) AS bad, count(*) AS nights
            FROM {self._cases} JOIN {self._lines} USING (key) GROUP BY device, "case"
            HAVING bool_or(unstable AND is_bad) OR count(*) FILTER (is_bad AND was_bad IS NOT TRUE) > 1
            ORDER BY bad DESC, length("case"), "case", device""")

    @cached_property
    def drift(self) -> list[Record]:
        """The mean relative error of the tensors that a device has got right on each of its nights."""
        columns = ("night", "device", "dtype", "case_id", "tensor", "failed", "known", "relative_error")
        measured = f"{self.rows.source(*columns)} WHERE relative_error >= 0"
        source = f"(SELECT *, {CASE_KEY} AS key FROM {measured})"
        return self.rows.records(f"""
            SELECT device, dtype, night, avg(relative_error) AS error, count(DISTINCT key) AS cases
            FROM {source} SEMI JOIN (
                SELECT device, key, tensor FROM {source}
                JOIN (SELECT device, count(DISTINCT night) AS nights FROM {source} GROUP BY ALL)
                    USING (device)
                WHERE isfinite(relative_error) AND NOT (failed OR known)
                GROUP BY device, key, tensor, nights HAVING count(*) = nights
            ) shared USING (device, key, tensor) GROUP BY ALL ORDER BY device, dtype, night""")

    def of_case(self, line: str) -> list[Record]:
        """Its worst row on each night and device."""
        source = self.rows.source(
            "night", "device", "case", "tensor", "status", "failed", "known", "relative_error"
        )
        return self.rows.records(
            f"""SELECT * FROM {source} WHERE "case" = $line QUALIFY row_number() OVER (
                PARTITION BY night, device ORDER BY failed DESC, known DESC, relative_error DESC, place) = 1
            ORDER BY device, night""",
            line=line,
        )

    def changes(self, device: str, before: str | None, night: str) -> list[str]:
        """What differed in the device's environment between two nights."""
        if not before:
            return []
        found = changes_between(self.manifests[before], self.manifests[night], [(device, device)])
        return [one.removeprefix(f"{device}: ") for one in found]


@contextmanager
def open_history(state: Path, last: int | None = None) -> Iterator[History]:
    files = sorted(history_folder(state).glob("[!._]*.parquet"), key=lambda path: path.stem)[-(last or 0) :]
    if not files:
        raise BadInput(f"{state} holds no nights; name the --state of `sweep night run`")
    with ExitStack() as stack:
        manifests = {path.stem: read_manifest(_manifest_path(state, path.stem)) for path in files}
        yield History(Rows(history_folder(state), files, stack), manifests)
