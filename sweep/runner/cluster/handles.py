"""The parent's handles on actors, and the calls that are under way."""

import contextlib
import pickle
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from sweep.devices.host import library_switches
from sweep.model.job import PLACEMENT_SWITCHES
from sweep.runner import wire
from sweep.runner.cluster import actor, bundle
from sweep.runner.cluster.placement import Node
from sweep.runner.orders import LaneSetup
from sweep.runner.site import CLOSING_SECONDS, Death, Team

_WAIT_SECONDS = 1


@dataclass(eq=False)
class RemoteLane:
    node: Node
    team: Team
    handle: Any
    # How many lanes had died on its node, one after another, when it was started.
    generation: int
    # Ray has found room for it, and it has unpacked.
    started: bool = False
    # Whether its own probe found the team's devices. One that did not stays, to keep its GPU from the next.
    fit: bool | None = None
    ticket: object = None


class Actors:
    def __init__(self, setup: LaneSetup, packed: bundle.Bundle, here: bool) -> None:
        """Of the parent's environment only the libraries' switches leave its machine."""
        sent = {
            name: one
            for name, one in library_switches().items()
            if not re.fullmatch(PLACEMENT_SWITCHES, name)
        }
        self._setup = setup if here else replace(setup, environment=sent)
        self._here = here
        self._bundle = ray.put(packed)
        ray.cloudpickle.register_pickle_by_value(actor)
        # A second thread takes `close` while the first waits for the lane.
        self._class = ray.remote(max_concurrency=2)(actor.LaneActor)
        self._calls: dict[Any, RemoteLane] = {}
        self.lanes: list[RemoteLane] = []

    def living_nodes(self) -> dict[str, Node]:
        """It leaves out those that offer no core, as a head often does."""
        nodes = [Node.of(described) for described in ray.nodes() if described["Alive"]]
        return {node.id: node for node in nodes if node.cores}

    def start(self, node: Node, team: Team, shares: Mapping[str, float], generation: int) -> RemoteLane:
        others = dict(shares)
        handle = self._class.options(
            num_cpus=others.pop("CPU"),
            num_gpus=others.pop("GPU", 0),
            resources=others,
            scheduling_strategy=NodeAffinitySchedulingStrategy(node.id, soft=False),
        ).remote()
        setup = replace(self._setup, devices=[spec for spec in self._setup.devices if spec.label in team])
        self.lanes.append(lane := RemoteLane(node, team, handle, generation))
        call = handle.start.remote(self._bundle, bytes(wire.dumps(setup)), str(Path.cwd()), self._here)
        self._calls[call] = lane
        return lane

    def ask(self, lane: RemoteLane, ticket: object, order: object) -> None:
        lane.ticket = ticket
        self._calls[lane.handle.ask.remote(bytes(wire.dumps(order)))] = lane

    def news(self) -> list[tuple[RemoteLane, object, Any]]:
        """Lanes with their tickets and replies. One that has only started has neither."""
        if not self._calls:
            time.sleep(_WAIT_SECONDS)
            return []
        ray.wait(list(self._calls), timeout=_WAIT_SECONDS)
        news = []
        for call in ray.wait(list(self._calls), num_returns=len(self._calls), timeout=0)[0]:
            lane = self._calls.pop(call)
            try:
                reply = (data := ray.get(call)) and pickle.loads(data)
            except ray.exceptions.RayError as error:
                reply = Death(f"was lost ({_gist(error)})")
            if isinstance(reply, Death):
                reply = Death(f"on {lane.node.name} {reply.how}")
                self.end([lane])
            news.append((lane, lane.ticket, reply))
            lane.started, lane.ticket = lane.started or reply is None, None
        return news

    def end(self, lanes: list[RemoteLane]) -> None:
        self.lanes = [lane for lane in self.lanes if lane not in lanes]
        self._calls = {call: lane for call, lane in self._calls.items() if lane not in lanes}
        with contextlib.suppress(ray.exceptions.RayError):
            closing = [lane.handle.close.remote() for lane in lanes if lane.started]
            ray.wait(closing, num_returns=len(closing), timeout=CLOSING_SECONDS + _WAIT_SECONDS)
            for lane in lanes:
                ray.kill(lane.handle)


def _gist(error: Exception) -> str:
    cause = getattr(error, "cause", None)
    return f"{type(cause).__name__}: {cause}" if cause else str(error).strip().partition("\n")[0]
