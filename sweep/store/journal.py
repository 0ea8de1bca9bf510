"""The rows of a run that is not finished. SQLite keeps each chunk whole through a kill or a full disk."""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sweep.model.chunk_result import ChunkResult
from sweep.model.verdict import Blame, RanAfter, RuleCounts
from sweep.store.batch import Batch, as_bytes
from sweep.store.migration import facts_in, todays_rows
from sweep.store.schema import FACT_COLUMNS, SCHEMA, columns_of_notes, with_case_count

_TABLES = """
CREATE TABLE IF NOT EXISTS chunks (number INTEGER PRIMARY KEY, cut INT, cases INT, failures INT, whole INT);
CREATE TABLE IF NOT EXISTS rows (number INTEGER PRIMARY KEY, first_case INT, arrow BLOB);
CREATE TABLE IF NOT EXISTS rule_counts (number INT, rule INT, device TEXT, kind TEXT, cases INT);
CREATE INDEX IF NOT EXISTS rule_counts_by_chunk ON rule_counts (number);
CREATE TABLE IF NOT EXISTS ran_after (number INTEGER PRIMARY KEY, json TEXT);
CREATE TABLE IF NOT EXISTS blames (
    case_id TEXT, device TEXT, status TEXT, message TEXT, PRIMARY KEY (case_id, device)
);
"""
_LOCK_SECONDS = 60
_CHUNKS_A_STRETCH = 1000
_READING = pa.ipc.IpcReadOptions(use_threads=False)


class Journal:
    """A blame waits in the table `blames` until the row of its case is there to take it."""

    def __init__(self, path: Path, to_write: bool = False) -> None:
        # A reader must not bring back, empty, a journal that a finishing run has just removed.
        address = f"{path.absolute().as_uri()}?mode={'rwc' if to_write else 'rw'}"
        self._database = sqlite3.connect(address, uri=True, timeout=_LOCK_SECONDS)
        if to_write:
            self._database.executescript(_TABLES)
            for column in FACT_COLUMNS:
                with suppress(sqlite3.OperationalError):  # the column is there already
                    self._database.execute(f"ALTER TABLE blames ADD COLUMN {column} TEXT")
        elif self._is_settled():
            return
        else:
            with closing(self._database) as original:  # reading must not change the file
                self._database = sqlite3.connect("")
                original.backup(self._database)
            self._database.executescript(_TABLES)
        # Formats 1 and 2 left all their blames waiting.
        with self._database:
            self._pass_on_blames(self._numbers_from_the_last())

    def _is_settled(self) -> bool:
        """A run that was killed as it began may not have made its tables."""
        has_tables = self._database.execute("SELECT 1 FROM sqlite_master WHERE name = 'blames'").fetchall()
        return bool(has_tables) and not self._database.execute("SELECT 1 FROM blames").fetchall()

    def close(self) -> None:
        self._database.close()

    def add(self, number: int, result: ChunkResult, batch: Batch) -> None:
        """Unless the chunk is whole, with every device's rows, a resumed run takes it again."""
        chunk = number, result.cut, result.cases, batch.failing_cases, result.is_whole
        with self._database as database:
            database.execute("REPLACE INTO chunks VALUES (?, ?, ?, ?, ?)", chunk)
            database.execute("REPLACE INTO rows VALUES (?, ?, ?)", (number, batch.first_case, batch.arrow))
            database.execute("REPLACE INTO ran_after VALUES (?, ?)", (number, json.dumps(result.ran_after)))
            database.execute("DELETE FROM rule_counts WHERE number = ?", (number,))
            database.executemany(
                "INSERT INTO rule_counts VALUES (?, ?, ?, ?, ?)",
                [(number, *key, n) for key, n in result.rule_counts.items()],
            )
            self._add_blames(result.blames)
            self._pass_on_blames(self._numbers_from_the_last() if result.blames else [number])

    def blame(self, blames: Sequence[Blame]) -> None:
        with self._database:
            self._add_blames(blames)
            self._pass_on_blames(self._numbers_from_the_last())

    def _add_blames(self, blames: Sequence[Blame]) -> None:
        self._database.executemany(
            "INSERT OR IGNORE INTO blames VALUES "
            "(:case_id, :device, :status, :message, :cause, :notes, :breaks_case)",
            [one._asdict() | {"status": one.status.value} | columns_of_notes([one.note]) for one in blames],
        )

    def _numbers_from_the_last(self) -> list[int]:
        return [
            number for (number,) in self._database.execute("SELECT number FROM rows ORDER BY number DESC")
        ]

    def _pass_on_blames(self, numbers: Sequence[int]) -> None:
        """Stores these chunks anew if a waiting blame is on one of their cases."""
        blames = {(row[0], row[1]): row[2:] for row in self._database.execute("SELECT * FROM blames")}
        for number in takewhile(lambda _: blames, numbers):
            table = self._table(number)
            keys = zip(table["case_id"].to_pylist(), table["device"].to_pylist(), strict=True)
            if found := {key: blames.pop(key) for key in blames.keys() & set(keys)}:
                rows = [_blamed(row, found.get((row["case_id"], row["device"]))) for row in table.to_pylist()]
                arrow = as_bytes(pa.Table.from_pylist(rows, SCHEMA))
                self._database.execute("UPDATE rows SET arrow = ? WHERE number = ?", (arrow, number))
                # A chunk that is not whole runs again, and must take them again.
                if self._database.execute(
                    "SELECT 1 FROM chunks WHERE number = ? AND whole", (number,)
                ).fetchall():
                    self._database.executemany("DELETE FROM blames WHERE (case_id, device) = (?, ?)", found)

    def chunks(self) -> dict[int, tuple[int, bool]]:
        """The cut of each chunk and whether it is whole, by its number."""
        rows = self._database.execute("SELECT number, cut, whole FROM chunks")
        return {number: (cut, bool(whole)) for number, cut, whole in rows}

    def forget_from(self, number: int) -> tuple[int, int]:
        """Drop this chunk and all later ones. Returns by how much that sets `progress` back."""
        cases, failures = self.progress()
        with self._database as database:
            for table in ("chunks", "rows", "rule_counts", "ran_after"):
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

    def ran_after(self) -> Iterator[list[RanAfter]]:
        found = self._database.execute("SELECT json FROM ran_after")
        while some := found.fetchmany(_CHUNKS_A_STRETCH):
            yield [one for (text,) in some for one in json.loads(text)]

    def tables(self, cases: int) -> Iterator[pa.Table]:
        """The rows of a plan of so many cases in its order, though neighbouring chunks may be interleaved."""
        query = "SELECT number, first_case FROM rows WHERE first_case NOT NULL ORDER BY first_case"
        held: list[pa.Table] = []
        last_case = -1
        # A query for each chunk, so that a reader never holds up the run.
        for number, first_case in self._database.execute(query).fetchall():
            if held and first_case > last_case:
                yield _in_order(held, cases)
                held = []
            held.append(table := self._table(number))
            last_case = max(last_case, pc.max(table["case_number"]).as_py() or 0)
        if held:
            yield _in_order(held, cases)

    def _table(self, number: int) -> pa.Table:
        ((data,),) = self._database.execute("SELECT arrow FROM rows WHERE number = ?", (number,)).fetchall()
        table = pa.ipc.open_stream(data, options=_READING).read_all()
        return table if table.schema == SCHEMA else with_case_count(todays_rows(table), 0)


def _in_order(tables: Sequence[pa.Table], cases: int) -> pa.Table:
    table = pa.concat_tables(tables).sort_by("case_number") if len(tables) > 1 else tables[0]
    return with_case_count(table, cases)


def _blamed(row: dict[str, Any], blame: Sequence[str] | None) -> dict[str, Any]:
    if not blame or row["tensor"] != "output" or row["breaks_case"]:
        return row
    status, message, *stored = blame
    facts = dict(zip(FACT_COLUMNS, stored, strict=True)) if any(stored) else facts_in(status, message)
    own = row if row["failed"] else row | {"status": status, "cause": facts["cause"]}
    message = "; ".join(filter(None, [message, row["message"]]))
    flags = {"failed": True, "known": False, "unstable": bool(facts["breaks_case"])}
    return own | flags | {"breaks_case": facts["breaks_case"], "message": message}
