"""The order in which a run's cases met each device, for failures that need an earlier case."""

from collections.abc import Iterable, Sequence

import pyarrow as pa

from sweep.model.verdict import RanAfter
from sweep.store.export import replacing
from sweep.store.folder import RunFolder
from sweep.store.rows import damaged

_SCHEMA = pa.schema([("device", pa.string()), ("case_number", pa.int64()), ("ran_after", pa.int64())])
_WRITING = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)


def write_order(folder: RunFolder, stretches: Iterable[Sequence[RanAfter]]) -> None:
    with replacing(folder.order) as file, pa.ipc.new_stream(file, _SCHEMA, options=_WRITING) as writer:
        for some in filter(None, stretches):
            writer.write_table(pa.table(list(zip(*some, strict=True)), _SCHEMA))


def read_order(folder: RunFolder) -> Iterable[list[RanAfter]]:
    """A folder without the file counts as having run in the order of its plan."""
    try:
        with folder.order.open("rb") as file:
            for batch in pa.ipc.open_stream(file):
                yield list(zip(*batch.to_pydict().values(), strict=True))
    except FileNotFoundError:
        return
    except (OSError, pa.ArrowException) as error:
        raise damaged(folder.order, error) from None
