"""The rows of a run that is not finished. SQLite keeps each chunk whole through a kill or a full disk."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sweep.model.verdict import Blame, RuleCounts
from sweep.store.batch import Batch
from sweep.store.migration import facts_in, todays_rows
from sweep.store.schema import FACT_COLUMNS, SCHEMA, columns_of_notes

_TABLES = """
CREATE TABLE IF NOT EXISTS chunks (number INTEGER PRIMARY KEY, cut INT, cases INT, failures INT, whole INT);
CREATE TABLE IF NOT EXISTS rows (number INTEGER PRIMARY KEY, first_case INT, arrow BLOB);
CREATE TABLE IF NOT EXISTS rule_counts (number INT, rule INT, device TEXT, kind TEXT, cases INT);
CREATE INDEX IF NOT EXISTS rule_counts_by_chunk ON rule_counts (number);
CREATE TABLE IF NOT EXISTS blames (
    case_id TEXT, device TEXT, status TEXT, message TEXT, PRIMARY KEY (case_id, device)
);
"""
_LOCK_SECONDS = 60
_COLUMNS = [name for name in SCHEMA.names if name != "case_count"]
_READING = pa.ipc.IpcReadOptions(use_threads=False)


class Journal:
    def __init__(self, path: Path, create: bool = False) -> None:
        # A reader must not bring back, empty, a journal that a finishing run has just removed.
        address = f"{path.absolute().as_uri()}?mode={'rwc' if create else 'rw'}"
        self._database = sqlite3.connect(address, uri=True, timeout=_LOCK_SECONDS)
        self._database.executescript(_TABLES)
        if create:
            for column in FACT_COLUMNS:
                with suppress(sqlite3.OperationalError):  # the column is there already
                    self._database.execute(f"ALTER TABLE blames ADD COLUMN {column} TEXT")

    def close(self) -> None:
        self._database.close()

    def add(
        self,
        number: int,
        cut: int,
        cases: int,
        batch: Batch,
        blames: Sequence[Blame],
        counts: RuleCounts,
        whole: bool,
    ) -> None:
        """`cut` tells which cases it has. Unless it is `whole`, with every device's rows, it is run again."""
        with self._database as database:
            database.execute(
                "REPLACE INTO chunks VALUES (?, ?, ?, ?, ?)", (number, cut, cases, batch.failing_cases, whole)
            )
            database.execute("REPLACE INTO rows VALUES (?, ?, ?)", (number, batch.first_case, batch.arrow))
            database.execute("DELETE FROM rule_counts WHERE number = ?", (number,))
            database.executemany(
                "INSERT INTO rule_counts VALUES (?, ?, ?, ?, ?)",
                [(number, *key, n) for key, n in counts.items()],
            )
            database.executemany(
                "INSERT OR IGNORE INTO blames VALUES "
                "(:case_id, :device, :status, :message, :cause, :notes, :breaks_case)",
                [
                    one._asdict() | {"status": one.status.value} | columns_of_notes([one.note])
                    for one in blames
                ],
            )

    def chunks(self) -> dict[int, tuple[int, bool]]:
        """By its number, the cut of each and whether it is whole."""
        rows = self._database.execute("SELECT number, cut, whole FROM chunks")
        return {number: (cut, bool(whole)) for number, cut, whole in rows}

    def forget_from(self, number: int) -> tuple[int, int]:
        """Drop this chunk and all later ones. Returns by how much that sets `progress` back."""
        cases, failures = self.progress()
        with self._database as database:
            for table in ("chunks", "rows", "rule_counts"):
                database.execute(f"DELETE FROM {table} WHERE number >= ?", (number,))
        return cases - (left := self.progress())[0], failures - left[1]

    def progress(self) -> tuple[int, int]:
        """How many cases are done, and how many of them fail."""
        cases, failures = self._database.execute(
            "SELECT total(cases), total(failures) FROM chunks WHERE whole"
        ).fetchone()
        return int(cases), int(failures)

    def rule_counts(self) -> RuleCounts:
        query = "SELECT rule, device, kind, sum(cases) FROM rule_counts GROUP BY rule, device, kind"
        return RuleCounts({row[:3]: row[3] for row in self._database.execute(query)})

    def tables(self) -> Iterator[pa.Table]:
        """In the order of the plan, though the chunks of one stretch of it may be interleaved."""
        blames = {(row[0], row[1]): row[2:] for row in self._database.execute("SELECT * FROM blames")}
        blamed_ids = pa.array([case_id for case_id, _ in blames], pa.string())
        query = "SELECT number, first_case FROM rows WHERE first_case NOT NULL ORDER BY first_case"
        held: list[pa.Table] = []
        last_case = -1
        # A query for each chunk, so that a reader never holds up the run.
        for number, first_case in self._database.execute(query).fetchall():
            if held and first_case > last_case:
                yield _in_order(held)
                held = []
            ((data,),) = self._database.execute(
                "SELECT arrow FROM rows WHERE number = ?", (number,)
            ).fetchall()
            table = pa.ipc.open_stream(data, options=_READING).read_all()
            table = (table if table.schema == SCHEMA else todays_rows(table)).select(_COLUMNS)
            if blames and pc.any(pc.is_in(table["case_id"], blamed_ids)).as_py():
                table = _amend(table, blames)
            held.append(table)
            last_case = max(last_case, pc.max(table["case_number"]).as_py() or 0)
        if held:
            yield _in_order(held)


def _in_order(tables: Sequence[pa.Table]) -> pa.Table:
    return pa.concat_tables(tables).sort_by("case_number") if len(tables) > 1 else tables[0]


def _amend(table: pa.Table, blames: dict[tuple[str, str], Any]) -> pa.Table:
    rows = table.to_pylist()
    for row in rows:
        if row["tensor"] == "output" and (blame := blames.get((row["case_id"], row["device"]))):
            status, message, *stored = blame
            facts = dict(zip(FACT_COLUMNS, stored, strict=True)) if any(stored) else facts_in(status, message)
            row |= {} if row["failed"] else {"status": status, "cause": facts["cause"]}
            row.update(failed=True, known=False, unstable=True, breaks_case=facts["breaks_case"])
            row["message"] = "; ".join(filter(None, [message, row["message"]]))
    return pa.Table.from_pylist(rows, table.schema)
