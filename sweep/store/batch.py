"""A chunk's rows as Arrow bytes, which a lane can make and the parent can store without opening them."""

import importlib.util
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sweep.model.verdict import Verdict


@dataclass(frozen=True)
class Batch:
    arrow: bytes
    first_case: int | None
    failing_cases: int

    @classmethod
    def of(cls, rows: Sequence[Verdict]) -> "Batch":
        from sweep.store.schema import to_table

        failing = {row.case.line for row in rows if row.failed}
        return cls(as_bytes(to_table(rows)), rows[0].case_number if rows else None, len(failing))


def as_bytes(table: Any) -> bytes:
    import pyarrow as pa

    sink = pa.BufferOutputStream()
    # A chunk's columns are too short to be worth a thread each.
    options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


def batch_in_a_lane(rows: Sequence[Verdict]) -> Batch | None:
    """A cluster's node need not have Arrow."""
    return Batch.of(rows) if importlib.util.find_spec("pyarrow") else None
