"""What a run on a whole model says: how far its outputs differ, from which layer, and why."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf
from typing import Any

from sweep.model.layers import layer_names, some_layers
from sweep.model.network import NarrowDefault, Network
from sweep.model.notes import NAMED_CAUSES, SATURATION
from sweep.model.text import counted, format_table, listed, one_line, shorten
from sweep.model.verdict import Status
from sweep.store.rows import Rows

Row = Mapping[str, Any]

_SHOWN_LAYERS, _SHOWN_OUTPUTS = 8, 3
_LONGEST_NAME = 48
_COLUMNS = ("case_number", "layers", "device", "tensor", "dtype", "status", "failed", "cause", "message")
_PLAIN = (Status.EXACT, Status.CLOSE)
_KINDS = {
    Status.IMPRECISE: "narrower arithmetic than {dtype}",
    Status.OVERFLOW: "an overflow of {dtype}, which is no bug of the device",
    Status.ERROR: "an error",
    Status.CRASH: "a crash",
    Status.TIMEOUT: "a hang",
}


@dataclass(frozen=True)
class NetworkReport:
    network: Network
    labels: Sequence[str]
    rows: Rows

    @cached_property
    def layers(self) -> list[dict[str, Row]]:
        """For each layer in the model's order, by device, the row of its worst tensor."""
        found: dict[int, dict[str, Row]] = {}
        for table in self.rows.tables([*_COLUMNS, "relative_error"], "status <> 'unsupported'"):
            for row in table.to_pylist():
                devices = found.setdefault(row["case_number"], {})
                devices[row["device"]] = max(devices.get(row["device"], row), row, key=_badness)
        return [found[number] for number in sorted(found)]

    def title(self, name: str) -> str:
        data = f", on {self.network.data}" if self.network.data else ""
        return f"{name}: {counted(self.network.convolutions, 'convolution')}{data}"

    def first_bad_layers(self) -> dict[str, Row]:
        found = {label: next(self._failing(label), None) for label in self.labels}
        return {label: row for label, row in found.items() if row}

    def failures(self) -> list[str]:
        """For the verdict."""
        return [
            f"{label} fails in {counted(len(list(self._failing(label))), 'layer')}, "
            f"from {_name(row)} on: {_kind(row)}"
            for label, row in self.first_bad_layers().items()
        ]

    def reservations(self) -> Iterator[str]:
        """What the verdict must say even if all passes."""
        network = self.network
        for default in network.defaults:
            moved = self._largest_diff(default.device)
            effect = f", which moves the outputs by {moved:.2g}" if moved else ""
            yield f"{default.device} computes in {default.precision} by default{effect}"
        yield from network.caveats
        if network.data and len(network.not_whole) == len(self.labels):
            yield "no device ran the whole model"

    def cures(self) -> list[str]:
        return list(map(self._cure, self.network.defaults))

    def _cure(self, default: NarrowDefault) -> str:
        before, after = map(self._largest_diff, (default.device, default.pinned))
        left = (
            f" That leaves {after:.2g} of the difference of {before:.2g}."
            if before and after is not None
            else ""
        )
        return f"To keep {default.device} in float32, {default.cure}.{left}"

    def output_rows(self, most: int = _SHOWN_OUTPUTS) -> list[list[str]]:
        rows = []
        for label in self.labels:
            own = [one for one in self.network.outputs if one.device == label]
            own[1:] = sorted(own[1:], key=lambda one: -(inf if one.relative is None else one.relative))
            rows += [
                [
                    label,
                    _short(one.name),
                    *map(_figure, (one.largest, one.relative, one.from_first)),
                    one.remark,
                ]
                for one in own[:most]
            ]
        first = self.network.outputs[0].device if rows else ""
        header = ["device", "output", "largest diff", "relative error", f"from {_short(first)}", ""]
        kept = [n for n in range(len(header)) if any(row[n] for row in rows)]
        return [[row[n] for n in kept] for row in (header, *rows)] if rows else []

    def layer_rows(self, most: int | None = None) -> list[list[str]]:
        """With `most`, each device's first bad layer and then the worst, still in the model's order."""
        first = {row["case_number"] for row in self.first_bad_layers().values()}

        def claim(place: int) -> tuple[bool, tuple[bool, float]]:
            rows = self.layers[place].values()
            return any(row["case_number"] in first for row in rows), max(map(_badness, rows))

        chosen = sorted(sorted(range(len(self.layers)), key=claim, reverse=True)[:most])
        rows = [
            [self.name_of(place), *(_cell(self.layers[place].get(label)) for label in self.labels)]
            for place in chosen
        ]
        return [["layer", *self.labels], *rows] if rows else []

    def name_of(self, place: int) -> str:
        row = next(iter(self.layers[place].values()))
        return f"{_name(row)}, {row['dtype']}" if self._has_several_dtypes else _name(row)

    @cached_property
    def _has_several_dtypes(self) -> bool:
        return len({row["dtype"] for layer in self.layers for row in layer.values()}) > 1

    def output_lines(self, most: int = _SHOWN_OUTPUTS) -> list[str]:
        lines = []
        if rows := self.output_rows(most):
            texts = [n for n, name in enumerate(rows[0]) if name in ("device", "output", "")]
            rows[0][0] = f"Against {self.network.reference}"
            lines = format_table(rows, texts)
        if (labels := self.network.not_whole) and rows:
            lines.append(f"Only single layers can run on {listed(labels, len(labels))}.")
        return lines + self.cures()

    def layer_lines(self, most: int = _SHOWN_LAYERS) -> list[str]:
        if not (rows := self.layer_rows(min(most, _SHOWN_LAYERS))):
            return []
        some = (
            f"the worst {len(rows) - 1} of {len(self.layers):,} layers"
            if len(rows) <= len(self.layers)
            else "each layer"
        )
        rows[0][0] = f"Relative error of {some}"
        return format_table(rows, range(len(rows[0])))

    def _failing(self, label: str) -> Iterator[Row]:
        return (layer[label] for layer in self.layers if label in layer and layer[label]["failed"])

    def _largest_diff(self, label: str) -> float | None:
        return next((one.largest for one in self.network.outputs if one.device == label), None)


def _badness(row: Row) -> tuple[bool, float]:
    return row["failed"], inf if row["relative_error"] is None else row["relative_error"]


def _name(row: Row) -> str:
    return _short(some_layers(layer_names(row["layers"])) or f"case {row['case_number'] + 1}")


def _short(name: str) -> str:
    name = one_line(name)
    return name if len(name) <= _LONGEST_NAME else shorten(name[::-1], _LONGEST_NAME)[::-1]


def _kind(row: Row) -> str:
    if row["cause"] == SATURATION:
        return "int8 saturation"
    return NAMED_CAUSES.get(row["cause"]) or _KINDS.get(Status(row["status"]), "a bug").format(**row)


def _figure(value: float | None) -> str:
    return "" if value is None else f"{value:.2g}"


def _cell(row: Row | None) -> str:
    if not row:
        return "unsupported"
    error = (
        "" if row["relative_error"] in (None, inf) else f"{row['relative_error']:.1e}".replace("0.0e+00", "0")
    )
    tensor = "" if row["tensor"] == "output" else f"in {row['tensor']}"
    words = (
        []
        if row["status"] in _PLAIN
        else ["saturates" if row["cause"] == SATURATION else row["status"], tensor]
    )
    return " ".join(filter(None, [error, *words]))
