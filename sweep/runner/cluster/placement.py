"""Which nodes run which devices, and what their lanes ask Ray for."""

import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sweep.devices.base import Absent
from sweep.devices.spec import DeviceSpec
from sweep.model.errors import SweepError
from sweep.model.job import DeviceInfo
from sweep.runner.site import Demand, Found, Team

GPU, TPU = "GPU", "TPU"
_WORDS = {
    GPU: re.compile(r"(?<![a-z])(cuda|cupy|gpu|hip|opencl|rocm|tensorrt|triton|vulkan|xpu)(?![a-z])"),
    TPU: re.compile(r"(?<![a-z])(tpu|xla)(?![a-z])"),
}
# Ray counts resources in these parts of one.
_PARTS = 10_000


@dataclass(eq=False)
class Node:
    id: str
    name: str
    resources: Mapping[str, float]
    # What its probe said.
    found: Found = field(default_factory=dict)

    @classmethod
    def of(cls, described: Mapping[str, Any]) -> "Node":
        name = f"{described['NodeManagerHostname']} ({described['NodeID'][:8]})"
        return cls(described["NodeID"], name, described["Resources"])

    @property
    def cores(self) -> int:
        return math.ceil(self.resources.get("CPU", 0))

    def lanes(self, demand: Demand, infos: Collection[DeviceInfo], accelerators: Collection[str]) -> int:
        gpus = int(self.resources.get(GPU, 0)) if GPU in accelerators else 0
        return demand.lanes(infos, self.cores, int(self.resources.get("memory", 0)), max(gpus, 1))

    def holds(self, infos: Mapping[str, DeviceInfo]) -> bool:
        """All the rows of a device come from the same hardware and versions."""
        return all(self.found.get(label) == info for label, info in infos.items())

    def shares(self, lanes: int, accelerators: Iterable[str]) -> dict[str, float]:
        """What each of so many lanes asks for. A part of a GPU lies on one, so they spread over all."""
        shares = {"CPU": min(1, _rounded_down(self.resources["CPU"] / lanes))}
        for name in filter(self.resources.get, accelerators):
            count = self.resources[name]
            whole_host = name == TPU and lanes == 1
            shares[name] = count if whole_host else _rounded_down(min(1, count) / math.ceil(lanes / count))
        return shares


def _rounded_down(share: float) -> float:
    return math.floor(share * _PARTS) / _PARTS


def accelerators_of(spec: DeviceSpec) -> set[str]:
    """The kinds that it may use. A file or a plug-in tells only once it has one, so this errs on more."""
    if spec.is_a_file:
        text = Path(spec.target).read_text(errors="replace")
    elif spec.options.get("platform") == "cpu":
        return set()
    else:
        text = " ".join([spec.target, spec.options.get("target", ""), *(["gpu"] if spec.plug_in else [])])
    return {kind for kind, words in _WORDS.items() if words.search(text.lower())}


def form_teams(
    nodes: Sequence[Node], needs: Mapping[str, set[str]]
) -> tuple[Found, dict[Team, dict[str, DeviceInfo]]]:
    """What each device is in this run, and the devices that share lanes: as many as some node holds."""
    homes = {label: _homes(label, kinds, nodes) for label, kinds in needs.items()}
    found: Found = {label: _refusal(label, nodes) for label in needs if not homes[label]}
    teams = {}

    def merit(offer: dict[str, DeviceInfo]) -> tuple[int, list[bool], int, str]:
        """The order of the nodes never counts, since a resumed run must come to the same."""
        cores = sum(node.cores for node in nodes if node.holds(offer))
        return len(offer), [label in offer for label in needs], cores, repr(offer)

    while left := [label for label in needs if label not in found]:
        offers = [{label: homes[label][node] for label in left if node in homes[label]} for node in nodes]
        best = max(offers, key=merit)
        teams[tuple(best)] = best
        found |= best
    return {label: found[label] for label in needs}, teams


def team_of(node: Node, teams: Mapping[Team, Mapping[str, DeviceInfo]], nodes: Sequence[Node]) -> Team | None:
    """Among the teams that it holds, the one that the fewest nodes could serve."""
    held = (team for team, infos in teams.items() if node.holds(infos))
    return min(held, key=lambda team: sum(one.holds(teams[team]) for one in nodes), default=None)


def _homes(label: str, kinds: set[str], nodes: Sequence[Node]) -> dict[Node, DeviceInfo]:
    """A device that falls back on the CPU, as `xla` does, belongs where it need not."""
    held = {node: info for node in nodes if isinstance(info := node.found[label], DeviceInfo)}
    on_accelerator = {node: info for node, info in held.items() if info.platform != "cpu"}
    beside_one = {node: info for node, info in held.items() if any(map(node.resources.get, kinds))}
    return on_accelerator or beside_one or held


def _refusal(label: str, nodes: Sequence[Node]) -> SweepError:
    errors = {
        str(error): (node, error) for node in nodes if isinstance(error := node.found[label], SweepError)
    }
    if len(errors) == 1:
        return next(iter(errors.values()))[1]
    kind = Absent if all(isinstance(error, Absent) for _, error in errors.values()) else SweepError
    return kind("; ".join(f"on {node.name}: {text}" for text, (node, _) in errors.items()))
