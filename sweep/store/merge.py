"""Joining runs into the folder that one run would have written."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sweep.model.errors import BadInput
from sweep.store.export import export
from sweep.store.folder import Manifest, RunFolder, now
from sweep.store.joining import join
from sweep.store.ledger import make_ledger, shortfalls
from sweep.store.results import Results, open_results
from sweep.store.schema import SCHEMA
from sweep.store.tally import tally
from sweep.store.writer import check_destination, disk_errors, locked

_ROWS_IN_HAND = 2**17
_LEAST_ROWS = 256


def merge(paths: Sequence[Path], folder: RunFolder, mixed_hardware: bool, with_csv: bool = True) -> None:
    with ExitStack() as stack:
        runs = [stack.enter_context(open_results(path)) for path in paths]
        manifest = join([(run.path, _manifest_of(run)) for run in runs], mixed_hardware)
        labels = [device["label"] for device in manifest["devices"]]
        _check_is_free(folder)
        with locked(folder), disk_errors(folder.path):
            _check_is_free(folder)
            export(_interleave(runs, labels), folder.parquet, folder.csv if with_csv else None)
            manifest["ledger"] = make_ledger(manifest, tally(folder.tables))
            # A device may have nothing to check in one shard, so only the whole can tell.
            problems = manifest["problems"] or list(shortfalls(manifest, manifest["ledger"]))
            folder.write_manifest(
                manifest
                | {"complete": not problems, "problems": problems, "finished": now(), "command": sys.argv}
            )


def _manifest_of(run: Results) -> Manifest:
    if not run.manifest:
        raise BadInput(f"{run.path} does not tell which shard it is; name the folders that `sweep run` wrote")
    return run.manifest


def _check_is_free(folder: RunFolder) -> None:
    if folder.holds_a_run():
        raise BadInput(f"{folder.path} already holds a run; choose another --out")
    check_destination(folder, resume=False)


def _interleave(runs: Sequence[Results], labels: Sequence[str]) -> Iterator[pa.Table]:
    """Each run is in the order of the plan, so all that lies before every run's latest row can go out."""
    rows = max(_ROWS_IN_HAND // len(runs), _LEAST_ROWS)
    sources = {number: run.tables(SCHEMA.names, rows) for number, run in enumerate(runs)}
    reached = dict.fromkeys(sources, -1)
    held = dict.fromkeys(sources, SCHEMA.empty_table())
    while reached:
        behind = min(reached, key=reached.__getitem__)
        if (table := next(sources[behind], None)) is None:
            del reached[behind]
        else:
            held[behind] = pa.concat_tables([held[behind], table])
            reached[behind] = table["case_number"][-1].as_py()
        horizon, parts = min(reached.values(), default=np.inf), []
        for number, table in held.items():
            cut = int(np.searchsorted(table["case_number"].to_numpy(), horizon))
            parts.append(table.slice(0, cut))
            held[number] = table.slice(cut)
        if ready := pa.concat_tables(parts):
            devices = pc.index_in(ready["device"], pa.array(labels)).to_numpy()
            yield ready.take(np.lexsort((devices, ready["case_number"].to_numpy())))
