"""What a run saw on one device, and which of its failures no finding has claimed yet."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from sweep.model.calls import CALLS, asking_for
from sweep.model.case import Case
from sweep.model.job import Array
from sweep.model.kinds import axis_names
from sweep.model.layers import layer_names
from sweep.model.line import parse_line
from sweep.model.roles import TENSORS
from sweep.model.verdict import Status
from sweep.store.order import read_order
from sweep.store.results import RunResults
from sweep.triage.columns import FRAME_COLUMNS, Columns
from sweep.triage.trial import Signature

_REMEMBERED_CASES = 256
_VERDICT_COLUMNS = ("status", "failed", "known", "unstable", "message", "cause", "breaks_case", "library_bug")
_COLUMNS = (
    "case_number",
    "device",
    "tensor",
    "layers",
    "calls",
    "failed_call",
    *_VERDICT_COLUMNS,
    *FRAME_COLUMNS,
)
_MOST_FAILING, _MOST_PASSING = 700, 1500


class History:
    """Masks are boolean arrays over `rows`."""

    def __init__(
        self, rows: pd.DataFrame, with_known: bool = False, ran_after: Mapping[int, int | None] | None = None
    ) -> None:
        """`ran_after` has the cases that did not run right after the one before them in the plan."""
        self.rows = rows = _with_the_gradients_asked_for(rows)
        self._ran_after = ran_after or {}
        self.columns = Columns(rows)
        failing = rows["failed"] | rows["known"]
        self._passing: Array = (~failing & (rows["status"] != Status.UNSUPPORTED.value)).to_numpy()
        self.open: Array = (failing if with_known else rows["failed"]).to_numpy(copy=True)
        self._signatures = np.full(len(rows), None)
        for place, status, *more in rows.loc[self.open, ["status", "cause", "failed_call"]].itertuples():
            self._signatures[place] = Signature(Status(status), *more)
        lengths = [name for key in ("size", "kernel", "output_size") for name in axis_names(key)]
        sizes = rows[lengths].astype(float).sum(axis=1).to_numpy()
        self._bulk = (
            sizes * (rows["batch"] + 1).to_numpy() * (rows["in_channels"] + rows["out_channels"]).to_numpy()
        )

    @classmethod
    def read(cls, run: RunResults, label: str, with_known: bool) -> "History":
        rows = pa.concat_tables(run.tables(_COLUMNS, "device = $label", label=label)).to_pandas()
        jumps = (one for some in read_order(run.folder) for one in some)
        return cls(rows, with_known, {number: last for device, number, last in jumps if device == label})

    def passing(self, signature: Signature) -> Array:
        """The passing rows that were called as it takes to show this symptom."""
        if not signature.call:
            return self._passing
        mask: Array = self._passing & self.rows["calls"].str.contains(CALLS[signature.call].group).to_numpy(
            bool
        )
        return mask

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
        """The last cases that ran before a row's, in their order."""
        lines = dict(zip(self.rows["case_number"].tolist(), self.rows["case"], strict=True))
        number, earlier = self.rows["case_number"].tolist()[place], list[Case]()
        while (
            len(earlier) < _REMEMBERED_CASES and (number := self._ran_after.get(number, number - 1)) in lines
        ):
            earlier.append(parse_line(lines[number]))
        return earlier[::-1]

    def examples(self, failing: Array, passing: Array) -> pd.DataFrame:
        """Some of the run's cases. More would outweigh the new cases that are tried near a boundary."""
        places = np.concatenate([_spread(failing, _MOST_FAILING), _spread(passing, _MOST_PASSING)])
        return self.rows.iloc[places][FRAME_COLUMNS].assign(failing=failing[places])


def _with_the_gradients_asked_for(rows: pd.DataFrame) -> pd.DataFrame:
    """A call that only asks for fewer gradients is a case of its own, which a plain call shows."""
    if not (places := rows.index[rows["failed_call"].str.startswith(asking_for(""))].tolist()):
        return rows
    rows = rows.copy()
    for place in places:
        line, cause, name = rows.loc[place, ["case", "cause", "failed_call"]]
        case = replace(parse_line(line), grads=CALLS[name].grads)
        values = [case.line, case.grads, "" if cause == name else cause, ""]
        rows.loc[place, ["case", "grads", "cause", "failed_call"]] = values
    return rows


def _spread(mask: Array, count: int) -> Array:
    """Some places, picked by a fixed scramble. An even step could fall in with the grid's own pattern."""
    places = np.flatnonzero(mask)
    chosen: Array = np.sort(places[np.argsort(places * 2654435761 % 2**32, kind="stable")[:count]])
    return chosen
