"""The rows of a run's folder, a parquet file or a CSV file, all read in the same way."""

import itertools
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from sweep.model.errors import BadInput, located
from sweep.model.files import expanded
from sweep.model.job import Array
from sweep.store.audit import AUDITED_COLUMNS, Audit, audit_rows, audit_run
from sweep.store.export import open_parquet, regroup
from sweep.store.folder import Manifest, RunFolder, damaged
from sweep.store.foreign import read_csv, read_parquet
from sweep.store.schema import SCHEMA
from sweep.store.writer import disk_errors

_PARQUET_MAGIC = b"PAR1"
_BATCH_ROWS = 65_536


class Results:
    """The rows stay the same while it is open, even those of a run that is still going."""

    def __init__(
        self,
        path: Path,
        file: pyarrow.parquet.ParquetFile,
        folder: RunFolder | None,
        manifest: Manifest | None,
    ) -> None:
        self.path, self.folder, self.manifest = path, folder, manifest
        self.columns: list[str] = file.schema_arrow.names
        self.count: int = file.metadata.num_rows
        self._file = file
        # A run's own CSV may have been edited. The manifest beside it tells only what it should hold.
        beside = RunFolder(path.parent)
        self.origin = manifest or (
            beside.read_manifest() if path == beside.csv and beside.manifest.exists() else None
        )
        self.audit = audit_run(path, self.tables, manifest) if manifest else self._audit_bare_file()

    @property
    def problems(self) -> list[str]:
        """Why the run is incomplete."""
        if not self.origin or self.origin["complete"]:
            return self.gaps
        return [*(self.origin["problems"] or ["it is still going, or was killed"]), *self.gaps]

    @property
    def gaps(self) -> list[str]:
        """The problems that `sweep run` could not report: this is only a part of a run."""
        if self.origin and (shard := self.origin["shard"])["of"] > 1:
            return [f"it is only shard {shard['index']}/{shard['of']}; join all shards with `sweep merge`"]
        return self.audit.missing

    @property
    def lacks_for_an_audit(self) -> list[str]:
        return [name for name in ("case", *AUDITED_COLUMNS) if name not in self.columns]

    @cached_property
    def labels(self) -> list[str]:
        if self.manifest:
            return [device["label"] for device in self.manifest["devices"]]
        seen = (label for table in self.tables(["device"]) for label in table["device"].unique().to_pylist())
        return list(dict.fromkeys(seen))

    def tables(self, columns: Sequence[str], rows: int = _BATCH_ROWS) -> Iterator[pa.Table]:
        columns = list(dict.fromkeys(columns))
        if missing := [name for name in columns if name not in self.columns]:
            raise BadInput(f"{self.path} lacks the columns {', '.join(missing)}; name the run's own folder")
        try:
            for batch in self._file.iter_batches(rows, columns=columns):
                yield pa.Table.from_batches([batch])
        except (OSError, pa.ArrowException) as error:
            raise damaged(self.path, error) from None

    def whole_cases(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        """Tables that also have `case`, and that each hold all the rows of their cases."""
        tables = self.tables([*columns, "case"])
        if self._is_scattered:
            yield pa.concat_tables(tables)
            return
        yield from in_whole_cases(tables)

    def take(self, numbers: Array, columns: Sequence[str]) -> pa.Table:
        """The rows at these places, in that order. A place of -1 gives a row of nulls."""
        wanted = np.unique(numbers[numbers >= 0])
        parts, start = [SCHEMA.empty_table().select(list(dict.fromkeys(columns)))], 0
        if len(wanted):
            for table in self.tables(columns):
                low, high = np.searchsorted(wanted, [start, start + len(table)])
                parts.append(table.take(wanted[low:high] - start))
                start += len(table)
                if high == len(wanted):
                    break
        return pa.concat_tables(parts).take(pa.array(np.searchsorted(wanted, numbers), mask=numbers < 0))

    def _audit_bare_file(self) -> Audit:
        """Rows may have been filtered on purpose, so those that are missing are named and not refused."""
        if self.lacks_for_an_audit:
            return Audit()
        if self.origin:
            cases = self.origin["plan"]["cases"]
        elif "case_count" in self.columns:
            cases = self._largest("case_count")
        else:
            cases = self._largest("case_number") + 1
        audit = audit_rows(self.tables, cases, self.origin)
        if audit.surplus:
            raise BadInput(
                f"{self.path}: {'; '.join(audit.surplus)}; name the rows of one run, or its folder"
            )
        return audit if self.count else Audit(missing=["it has no rows"])

    def _largest(self, name: str) -> int:
        return max((pc.max(table[name]).as_py() or 0 for table in self.tables([name])), default=0)

    @cached_property
    def _is_scattered(self) -> bool:
        """A run keeps a case's rows together, but someone may have sorted a file."""
        if self.manifest or not self.count:
            return False
        ids = np.concatenate([hex_numbers(table["case_id"]) for table in self.tables(["case_id"])])
        firsts = np.sort(ids[np.r_[True, ids[1:] != ids[:-1]]])
        return bool((firsts[1:] == firsts[:-1]).any())


def in_whole_cases(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Cut anew, so that the rows of a case, which are neighbours, lie in one table."""
    held = None
    for table in filter(None, tables):
        table = pa.concat_tables([held, table]) if held else table
        last = pc.index(table["case"], table["case"][-1]).as_py()
        held = table.slice(last)
        yield from [table.slice(0, last)] if last else []
    yield from [held] if held else []


def hex_numbers(column: pa.ChunkedArray) -> Array:
    """Ids or digests as 64-bit numbers, with 0 for a null."""
    digits = column.fill_null("0" * 16).combine_chunks().cast(pa.binary(16))
    data = (
        digits.buffers()[1].slice(16 * digits.offset, 16 * len(digits)).to_pybytes() if len(digits) else b""
    )
    return np.frombuffer(bytes.fromhex(data.decode()), ">u8").astype(np.uint64)


@contextmanager
def open_results(path: Path) -> Iterator[Results]:
    path = expanded(path)
    folder = _folder_of(path)
    # Read the manifest first. Or a run that ends meanwhile could pass for complete with rows missing.
    manifest = folder.read_manifest() if folder else None
    with ExitStack() as stack:
        copy = Path(stack.enter_context(tempfile.TemporaryDirectory()), "rows.parquet")
        source = _of_run(folder, copy) if folder else _of_file(path, copy)
        try:
            file = stack.enter_context(open_parquet(source))
        except (OSError, pa.ArrowException) as error:
            raise damaged(source, error) from None
        yield Results(path, file, folder, manifest)


def _folder_of(path: Path) -> RunFolder | None:
    if path.is_dir():
        return RunFolder(path)
    beside = RunFolder(path.parent)
    # A finished run's CSV may have been edited, so it speaks for itself.
    own = [
        beside.manifest,
        beside.parquet,
        beside.journal,
        *([beside.csv] if beside.journal.exists() else []),
    ]
    return beside if path in own and beside.manifest.exists() else None


def _of_run(folder: RunFolder, copy: Path) -> Path:
    if folder.journal.exists() or not folder.read_manifest()["finished"]:
        try:
            return _write(folder.tables(), copy)
        except BadInput:
            if folder.journal.exists():  # else the run has just finished
                raise
    with suppress(OSError, pa.ArrowException), open_parquet(folder.parquet) as file:
        if file.schema_arrow == SCHEMA:
            return folder.parquet
    return _write(folder.exported_tables(), copy)


def _of_file(path: Path, copy: Path) -> Path:
    try:
        with path.open("rb") as file:
            is_parquet = file.read(len(_PARQUET_MAGIC)) == _PARQUET_MAGIC
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}; name a run's folder, or a parquet or CSV file") from None
    with located(str(path)):
        return _write(read_parquet(path) if is_parquet else read_csv(path), copy, keep_columns=True)


def _write(tables: Iterable[pa.Table], path: Path, keep_columns: bool = False) -> Path:
    tables = iter(tables)
    first = next(tables) if keep_columns else SCHEMA.empty_table()
    with path.open("wb") as file, pyarrow.parquet.ParquetWriter(file, first.schema) as writer:
        for table in regroup(itertools.chain([first], tables)):
            with disk_errors(path.parent):
                writer.write_table(table)
    return path
