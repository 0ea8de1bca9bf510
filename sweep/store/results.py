"""The one reader of rows, from a run's folder, a parquet file or a CSV file. It migrates and audits them."""

import itertools
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet

from sweep.model.errors import BadInput, located
from sweep.model.files import expanded
from sweep.store.audit import AUDITED_COLUMNS, audit_rows, check_rows
from sweep.store.export import open_parquet, regroup
from sweep.store.folder import RunFolder
from sweep.store.foreign import read_csv, read_parquet
from sweep.store.journal import Journal
from sweep.store.manifest import Manifest
from sweep.store.rows import Rows, damaged
from sweep.store.schema import SCHEMA, with_case_count
from sweep.store.writer import disk_errors

_PARQUET_MAGIC = b"PAR1"


class Results(Rows):
    """A run has a folder and a manifest, and a bare file has neither."""

    folder: RunFolder | None = None
    manifest: Manifest | None = None
    # The manifest that tells what the rows should be. A run's own CSV has one, but may have been edited.
    origin: Manifest | None = None
    _missing: list[str]

    @property
    def problems(self) -> list[str]:
        """Why the run is incomplete."""
        if not self.origin or self.origin.complete:
            return self.gaps
        return [*(self.origin.problems or ["it is still going, or was killed"]), *self.gaps]

    @property
    def gaps(self) -> list[str]:
        """The problems that `sweep run` could not report: this is only a part of a run."""
        if self.origin and self.origin.shard.of > 1:
            return [f"it is only shard {self.origin.shard}; join all shards with `sweep merge`"]
        return self._missing

    @property
    def lacks_for_an_audit(self) -> list[str]:
        return [name for name in ("case", *AUDITED_COLUMNS) if name not in self.columns]

    @cached_property
    def labels(self) -> list[str]:
        if self.manifest:
            return self.manifest.labels
        query = f"SELECT device FROM {self.source('device')} GROUP BY device ORDER BY min(place)"
        return [row["device"] for row in self.records(query)]


class RunResults(Results):
    folder: RunFolder
    manifest: Manifest

    def __init__(self, path: Path, folder: RunFolder, stack: ExitStack) -> None:
        # Read the manifest first. Or a run that ends meanwhile could pass for complete with rows missing.
        self.folder, self._missing = folder, []
        self.manifest = self.origin = folder.read_manifest()
        super().__init__(path, self._parquet(stack), stack)
        check_rows(self, self.manifest)

    def _parquet(self, stack: ExitStack) -> Path:
        folder, cases = self.folder, self.manifest.plan.cases
        try:
            with closing(Journal(folder.journal)) as journal:
                return _copy(journal.tables(cases), stack)
        except sqlite3.DatabaseError as error:
            if folder.journal.exists():
                raise damaged(folder.journal, error) from None
        if not (folder.parquet.exists() or self.manifest.finished):
            return _copy(iter(()), stack)
        with suppress(OSError, pa.ArrowException), open_parquet(folder.parquet) as file:
            if file.schema_arrow == SCHEMA:
                return folder.parquet
        with located(str(folder.parquet)):
            return _copy((with_case_count(one, cases) for one in read_parquet(folder.parquet)), stack)


class FileResults(Results):
    def __init__(self, path: Path, stack: ExitStack) -> None:
        try:
            with path.open("rb") as file:
                is_parquet = file.read(len(_PARQUET_MAGIC)) == _PARQUET_MAGIC
        except OSError as error:
            raise BadInput(
                f"{path}: {error.strerror}; name a run's folder, or a parquet or CSV file"
            ) from None
        with located(str(path)):
            copy = _copy(read_parquet(path) if is_parquet else read_csv(path), stack)
        super().__init__(path, copy, stack)
        beside = RunFolder(path.parent)
        self.origin = beside.read_manifest() if path == beside.csv and beside.manifest.exists() else None
        self._missing = [] if self.lacks_for_an_audit else self._audit()

    def _audit(self) -> list[str]:
        """Rows may have been filtered on purpose, so those that are missing are named and not refused."""
        if self.origin:
            cases = self.origin.plan.cases
        elif "case_count" in self.columns:
            cases = self.value(f"SELECT max(case_count) FROM {self.source('case_count')}")
        else:
            cases = self.value(f"SELECT max(case_number) + 1 FROM {self.source('case_number')}")
        missing, surplus = audit_rows(self, cases or 0, self.origin)
        if surplus:
            raise BadInput(f"{self.path}: {'; '.join(surplus)}; name the rows of one run, or its folder")
        return missing if self.count else ["it has no rows"]


@contextmanager
def open_run(folder: RunFolder) -> Iterator[RunResults]:
    """Raises BadInput unless the rows are those that the manifest accounts for."""
    with ExitStack() as stack:
        yield RunResults(folder.path, folder, stack)


@contextmanager
def open_results(path: Path) -> Iterator[Results]:
    path = expanded(path)
    folder = _folder_of(path)
    with ExitStack() as stack:
        yield RunResults(path, folder, stack) if folder else FileResults(path, stack)


def _folder_of(path: Path) -> RunFolder | None:
    if path.is_dir():
        return RunFolder(path)
    beside = RunFolder(path.parent)
    # A finished run's CSV may have been edited, so it speaks for itself.
    is_part_of_the_run = path in (beside.manifest, beside.parquet, beside.journal) or (
        path == beside.csv and beside.journal.exists()
    )
    return beside if is_part_of_the_run and beside.manifest.exists() else None


def _copy(tables: Iterator[pa.Table], stack: ExitStack) -> Path:
    """Writes the rows to a temporary parquet file."""
    path = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="sweep-")), "rows.parquet")
    first = next(tables, SCHEMA.empty_table())
    with path.open("wb") as file, pyarrow.parquet.ParquetWriter(file, first.schema) as writer:
        for table in regroup(itertools.chain([first], tables)):
            with disk_errors(path.parent):
                writer.write_table(table)
    return path
