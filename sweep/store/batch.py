"""A chunk's rows as Arrow bytes, which a lane can make and the parent can store without opening them."""

import importlib.util
from collections.abc import Sequence
from dataclasses import dataclass

from sweep.model.verdict import Verdict


@dataclass(frozen=True)
class Batch:
    arrow: bytes
    first_case: int | None
    failing_cases: int

    @classmethod
    def of(cls, rows: Sequence[Verdict]) -> "Batch":
        import pyarrow as pa

        from sweep.store.schema import SCHEMA, to_table

        sink = pa.BufferOutputStream()
        # A chunk's columns are too short to be worth a thread each.
        options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        with pa.ipc.new_stream(sink, SCHEMA, options=options) as writer:
            writer.write_table(to_table(rows))
        failing = {row.case.line for row in rows if row.failed}
        return cls(sink.getvalue().to_pybytes(), rows[0].case_number if rows else None, len(failing))


def batch_in_a_lane(rows: Sequence[Verdict]) -> Batch | None:
    """A cluster's node need not have Arrow."""
    return Batch.of(rows) if importlib.util.find_spec("pyarrow") else None
