"""Keeping lanes on the nodes of a cluster as they come and go."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING

from sweep.devices.base import Unavailable
from sweep.model.errors import IncompleteRun, SweepError
from sweep.model.job import DeviceInfo
from sweep.model.text import counted
from sweep.runner.cluster import bundle
from sweep.runner.cluster.connection import LOCAL, connected
from sweep.runner.cluster.placement import GPU, Node, accelerators_of, form_teams, team_of
from sweep.runner.orders import PROBE, LaneSetup
from sweep.runner.site import TRIES, Death, Demand, Found, Site, Team

if TYPE_CHECKING:
    from sweep.runner.cluster.handles import RemoteLane

# How long a node may have no room for a probe, and a team may have no lane.
PATIENCE_SECONDS = 120
_SURVEY_SECONDS = 2
_PROBES_SHARE = 0.01


class RaySite(Site):
    def __init__(self, address: str, setup: LaneSetup, demand: Demand, say: Callable[[str], None]) -> None:
        self._demand, self._say = demand, say
        self._needs = {spec.label: accelerators_of(spec) for spec in setup.devices}
        packed = bundle.pack([] if address == LOCAL else setup.devices)
        with ExitStack() as stack:
            stack.enter_context(connected(address))
            from sweep.runner.cluster.handles import Actors

            self._actors = Actors(setup, packed, here=address == LOCAL)
            stack.callback(lambda: self._actors.end(self._actors.lanes))
            self._connection = stack.pop_all()
        self._nodes: dict[str, Node] = {}
        self._teams: dict[Team, dict[str, DeviceInfo]] = {}
        self._last_staffed: dict[Team, float] = {}
        # Lanes that died on a node one after another, with no chunk done in between.
        self._failures: Counter[Node] = Counter()
        self._surveyed = self._began = time.monotonic()

    def probe(self) -> Found:
        """It tries every node, since only trying tells what it holds."""
        self._survey()
        while waiting := [lane for lane in self._actors.lanes if not lane.node.found]:
            if (
                not any(lane.started for lane in waiting)
                and time.monotonic() > self._began + PATIENCE_SECONDS
            ):
                for lane in waiting:
                    self._say(f"other jobs hold what {lane.node.name} has; it may join in later")
                break
            self._news()
        if not (probed := [node for node in self._nodes.values() if node.found]):
            raise IncompleteRun("no node of the cluster has room for a process; see `ray status`")
        found, self._teams = form_teams(probed, self._needs)
        return found

    def staff(self, infos: Mapping[str, DeviceInfo]) -> list[Team]:
        self._last_staffed = dict.fromkeys(self._teams, time.monotonic())
        self._survey()
        for team in self._teams:
            nodes = [lane.node for lane in self._actors.lanes if lane.team == team and lane.node.found]
            where = f"{counted(len(nodes), 'job')} on {counted(len(set(nodes)), 'node')}"
            self._say(f"{' and '.join(team)}: {where}")
        for node in self._nodes.values():
            self._say_if_idle(node)
        return list(self._teams)

    def has_room(self, team: Team) -> bool:
        return self._free_lane(team) is not None

    def submit(self, team: Team, ticket: object, order: object) -> None:
        lane = self._free_lane(team)
        assert lane is not None
        self._actors.ask(lane, ticket, order)

    def replies(self) -> list[tuple[object, object]]:
        replies = [(ticket, reply) for _, ticket, reply in self._news() if ticket not in (None, PROBE)]
        now = time.monotonic()
        self._last_staffed |= {
            lane.team: now
            for lane in self._actors.lanes
            if lane.started and lane.node.found and lane.fit is not False
        }
        if now > self._surveyed + _SURVEY_SECONDS:
            self._survey()
        return replies

    def why_no_more_lanes(self, team: Team) -> str | None:
        if time.monotonic() < self._last_staffed[team] + PATIENCE_SECONDS:
            return None
        return f"for {PATIENCE_SECONDS} s no node that holds it had room for a process; see `ray status`"

    def close(self) -> None:
        self._connection.close()

    def _free_lane(self, team: Team) -> "RemoteLane | None":
        idle = (lane for lane in self._actors.lanes if lane.fit and lane.ticket is None)
        return next((lane for lane in idle if lane.team == team), None)

    def _news(self) -> list[tuple["RemoteLane", object, object]]:
        news = self._actors.news()
        for lane, ticket, reply in news:
            if isinstance(reply, Death):
                self._count_death(lane, reply)
            elif ticket is None:
                self._actors.ask(lane, PROBE, PROBE)
            elif ticket == PROBE:
                self._take_probe(
                    lane, dict.fromkeys(lane.team, reply) if isinstance(reply, SweepError) else reply
                )
            else:
                self._failures[lane.node] = lane.generation = 0
        if any(isinstance(reply, Death) for _, _, reply in news):
            self._survey()  # before its chunk goes to another lane of a node that has gone
        return news

    def _count_death(self, lane: "RemoteLane", death: Death) -> None:
        """Lanes that die together count once."""
        node = lane.node
        if lane.generation == self._failures[node]:
            self._failures[node] += 1
            if self._failures[node] == TRIES:
                self._say(f"no more processes are started there, as one after another {death.how}")
                node.found = node.found or dict.fromkeys(self._needs, Unavailable(f"a process {death.how}"))

    def _take_probe(self, lane: "RemoteLane", found: Found) -> None:
        """A node's first lane speaks for it. Each later one may have been given a broken or another GPU."""
        node = lane.node
        if not node.found:
            node.found = found
            self._actors.end([lane])
            self._say_if_idle(node)
            return
        unlike = {
            label: found[label] for label, info in self._teams[lane.team].items() if found[label] != info
        }
        lane.fit = not unlike
        for label, answer in unlike.items():
            why = f"it has {answer.hardware}" if isinstance(answer, DeviceInfo) else answer
            self._say(f"a process on {node.name} is left idle, as it lacks the run's {label}: {why}")

    def _survey(self) -> None:
        """Probe the nodes that are new, and give the others the lanes that they lack."""
        self._surveyed, alive = time.monotonic(), self._actors.living_nodes()
        for gone in self._nodes.keys() - alive.keys():
            self._say(f"the node {self._nodes.pop(gone).name} has gone; its cases go to the others")
        # A busy lane's call fails by itself, and an idle one has none.
        idle = [lane for lane in self._actors.lanes if lane.fit is not None and lane.ticket is None]
        self._actors.end([lane for lane in idle if lane.node.id not in alive])
        self._nodes = alive | self._nodes
        running = Counter(lane.node for lane in self._actors.lanes)
        for node in self._nodes.values():
            if (failures := self._failures[node]) >= TRIES:
                continue
            if not node.found and not running[node]:
                shares = node.shares(1, self._accelerators(self._needs)) | {"CPU": 0}
                shares[GPU] = _PROBES_SHARE * (GPU in shares)
                self._actors.start(node, tuple(self._needs), shares, failures)
            elif team := self._team_of(node):
                kinds = self._accelerators(team)
                lanes = node.lanes(self._demand, self._teams[team].values(), kinds)
                for _ in range(lanes - running[node]):
                    self._actors.start(node, team, node.shares(lanes, kinds), failures)

    def _accelerators(self, labels: Iterable[str]) -> set[str]:
        return {kind for label in labels for kind in self._needs[label]}

    def _team_of(self, node: Node) -> Team | None:
        return team_of(node, self._teams, list(self._nodes.values()))

    def _say_if_idle(self, node: Node) -> None:
        if self._teams and node.found and not self._team_of(node):
            self._say(f"{node.name} is left idle: it lacks a device, or has other hardware or versions")
