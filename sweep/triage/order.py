"""The order in which a device met its cases, which packs, shards and merges make differ from the rows'."""

from collections.abc import Mapping, Sequence

import numpy as np

from sweep.devices.spec import DeviceSpec
from sweep.model.case import Case
from sweep.model.line import parse_line
from sweep.model.shard import Shard
from sweep.runner import cutting
from sweep.store.folder import Manifest

_REMEMBERED_CASES = 256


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
                window = int(np.searchsorted(numbers, number)) // cutting.WINDOW
                near = numbers[max(0, window - 1) * cutting.WINDOW : (window + 1) * cutting.WINDOW]
                ran = [one for one in near.tolist() if one in lines]
                chunks = cutting.Cutter(len(numbers), devices).chunks(
                    (parse_line(lines[n]) for n in ran), ran
                )
                order = [one for chunk in chunks for one in chunk.numbers]
                return [parse_line(lines[one]) for one in order[: order.index(number)][-_REMEMBERED_CASES:]]
        return []
