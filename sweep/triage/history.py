"""What a run saw on one device, and which of its failures no finding has claimed yet."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sweep.devices.spec import DeviceSpec
from sweep.model.case import Case
from sweep.model.job import Array
from sweep.model.layers import layer_names
from sweep.model.line import parse_line
from sweep.model.shard import Shard
from sweep.model.tensors import TENSORS
from sweep.model.verdict import Status
from sweep.runner import chunks as chunking
from sweep.store.folder import Manifest, RunFolder
from sweep.triage.columns import FRAME_COLUMNS, Columns
from sweep.triage.trial import Signature

_REMEMBERED_CASES = 256
_VERDICT_COLUMNS = ("status", "failed", "known", "unstable", "message", "cause", "breaks_case", "library_bug")
_COLUMNS = ("case_number", "device", "tensor", "layers", *_VERDICT_COLUMNS, *FRAME_COLUMNS)
_MOST_FAILING, _MOST_PASSING = 700, 1500


class RunningOrder:
    def __init__(self, manifest: Manifest, devices: Sequence[DeviceSpec], label: str) -> None:
        self._total = manifest["plan"]["cases"]
        shard = {"run": "", "shard": manifest["shard"]["index"], "of": manifest["shard"]["of"]}
        parts = manifest.get("merged_from") or [shard | {"device": spec.label} for spec in devices]
        # For each of its shards, the devices that it ran beside, since they decide the cuts.
        self._company: dict[Shard, list[DeviceSpec]] = {}
        for part in parts:
            if part["device"] == label:
                beside = {
                    one["device"]
                    for one in parts
                    if (one["run"], one["shard"]) == (part["run"], part["shard"])
                }
                self._company[Shard(part["shard"], part["of"])] = [s for s in devices if s.label in beside]

    def before(self, number: int, lines: Mapping[int, str]) -> list[Case]:
        """The last cases before this one. `lines` are those of the cases that ran, by their numbers."""
        for shard, devices in self._company.items():
            numbers = np.fromiter(shard.numbers(self._total), int)
            if number in numbers:
                window = int(np.searchsorted(numbers, number)) // chunking.WINDOW
                near = numbers[max(0, window - 1) * chunking.WINDOW : (window + 1) * chunking.WINDOW]
                ran = [one for one in near.tolist() if one in lines]
                chunks = chunking.Chunker(len(numbers), devices).chunks(
                    (parse_line(lines[n]) for n in ran), ran
                )
                order = [one for chunk in chunks for one in chunk.numbers]
                return [parse_line(lines[one]) for one in order[: order.index(number)][-_REMEMBERED_CASES:]]
        return []


class History:
    """Masks are boolean arrays over `rows`."""

    def __init__(
        self, rows: pd.DataFrame, with_known: bool = False, order: RunningOrder | None = None
    ) -> None:
        self.rows, self._order = rows, order
        self.columns = Columns(rows)
        failing = rows["failed"] | rows["known"]
        self.passing: Array = (~failing & (rows["status"] != Status.UNSUPPORTED.value)).to_numpy()
        self.open: Array = (failing if with_known else rows["failed"]).to_numpy(copy=True)
        self._signatures = np.full(len(rows), None)
        for place, status, cause in rows.loc[self.open, ["status", "cause"]].itertuples():
            self._signatures[place] = Signature(Status(status), cause)
        sizes = np.nansum([self.columns[key] for key in ("size", "kernel", "output_size")], axis=(0, 1))
        self._bulk = (
            sizes * (rows["batch"] + 1).to_numpy() * (rows["in_channels"] + rows["out_channels"]).to_numpy()
        )

    @classmethod
    def read(cls, folder: RunFolder, label: str, with_known: bool, order: RunningOrder) -> "History":
        tables = (table.filter(pc.field("device") == label) for table in folder.tables(_COLUMNS))
        return cls(pa.concat_tables(tables).to_pandas(), with_known, order)

    def next_group(self) -> tuple[str, str, Signature] | None:
        """The op, tensor and symptom to explain next: outputs first, as their faults reach the gradients."""
        for tensor in TENSORS:
            mask = self.open & self.of(tensor=tensor)
            groups = pd.Series(list(zip(self.rows["op"][mask], self._signatures[mask], strict=True)))
            if len(groups):
                op, signature = groups.value_counts().index[0]
                return op, tensor, signature
        return None

    def of(self, ops: Sequence[str] | None = None, tensor: str | None = None) -> Array:
        mask = np.ones(len(self.rows), bool)
        mask &= self.rows["op"].isin(ops).to_numpy() if ops else True
        mask &= (self.rows["tensor"] == tensor).to_numpy() if tensor else True
        return mask

    def showing(self, signature: Signature) -> Array:
        mask: Array = self._signatures == signature
        return mask

    def same_cases(self, mask: Array) -> Array:
        return self.rows["case"].isin(self.rows["case"][mask]).to_numpy()

    def count(self, mask: Array) -> int:
        return self.rows["case"][mask].nunique()

    def layers(self, mask: Array) -> list[str]:
        return list(dict.fromkeys(name for names in self.rows["layers"][mask] for name in layer_names(names)))

    def smallest(self, mask: Array, count: int) -> list[int]:
        """The places of some rows, on integers where possible, since those decide."""
        places = np.flatnonzero(mask)
        inexact = self.rows["fill"].to_numpy()[places] != "integers"
        return list(map(int, places[np.lexsort((self._bulk[places], inexact))][:count]))

    def case_at(self, place: int) -> Case:
        return parse_line(self.rows["case"].iat[place])

    def some_cases(self, mask: Array, count: int) -> list[Case]:
        return [self.case_at(place) for place in _spread(mask, count)]

    def before(self, place: int) -> list[Case]:
        """The cases that ran before a row's."""
        if not self._order:
            return []
        numbers = self.rows["case_number"].tolist()
        return self._order.before(numbers[place], dict(zip(numbers, self.rows["case"], strict=True)))

    def examples(self, failing: Array, passing: Array) -> pd.DataFrame:
        """Some of the run's cases. More would outweigh the new cases that are tried near a boundary."""
        places = np.concatenate([_spread(failing, _MOST_FAILING), _spread(passing, _MOST_PASSING)])
        return self.rows.iloc[places][FRAME_COLUMNS].assign(failing=failing[places])


def _spread(mask: Array, count: int) -> Array:
    """Some places, picked by a fixed scramble. An even step could fall in with the grid's own pattern."""
    places = np.flatnonzero(mask)
    chosen: Array = np.sort(places[np.argsort(places * 2654435761 % 2**32, kind="stable")[:count]])
    return chosen
