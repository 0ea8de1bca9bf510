"""A run's rows by device, op, dtype, tensor and verdict, with the shortest failing lines of each."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from sweep.model.status import Status
from sweep.store.results import Results

EXAMPLES = 10


class Kind(NamedTuple):
    device: str
    op: str
    dtype: str
    tensor: str
    status: str
    failed: bool
    known: bool


@dataclass(frozen=True)
class Group:
    """A case has one row here, so `rows` counts cases too. Only what did not pass has examples."""

    kind: Kind
    rows: int
    examples: list[dict[str, Any]]


def read_groups(results: Results) -> list[Group]:
    keys = list(Kind._fields)
    counts: Counter[Kind] = Counter()
    kept = None
    notable = pc.field("failed") | pc.field("known") | (pc.field("status") == Status.UNSUPPORTED.value)
    for table in results.tables([*keys, "case", "message"]):
        for row in table.group_by(keys, use_threads=False).aggregate([([], "count_all")]).to_pylist():
            counts[Kind(*map(row.get, keys))] += row["count_all"]
        if some := table.filter(notable):
            some = pa.concat_tables([kept, some]) if kept else some
            some = some.take(pc.sort_indices(pc.binary_length(some["case"])))
            kept = some.filter(some.select(keys).to_pandas().groupby(keys).cumcount().to_numpy() < EXAMPLES)
    examples: dict[Kind, list[dict[str, Any]]] = {kind: [] for kind in counts}
    for row in kept.to_pylist() if kept else ():
        examples[Kind(*map(row.get, keys))].append(row)
    return [Group(kind, rows, examples[kind]) for kind, rows in counts.items()]
