"""Lanes as child processes."""

import contextlib
import itertools
import os
import subprocess
from collections.abc import Mapping
from dataclasses import replace
from multiprocessing.connection import wait
from typing import Any

from sweep.devices.host import LANE
from sweep.model.errors import IncompleteRun, SweepError
from sweep.model.job import DeviceInfo
from sweep.runner import wire
from sweep.runner.child import Child, describe_exit
from sweep.runner.memory import with_malloc_tuned
from sweep.runner.orders import LAUNCH, PROBE, LaneSetup
from sweep.runner.site import CLOSING_SECONDS, ONE_THREAD, TRIES, Death, Demand, Found, Site, Team

_STDERR = 2


class LocalSite(Site):
    def __init__(self, setup: LaneSetup, demand: Demand | None = None, hurry: bool = False) -> None:
        """In a `hurry` all lanes import their frameworks while the first is probed."""
        self._setup = setup
        self._demand = demand or Demand()
        self._hurry = hurry
        self._room = 1
        self._numbers: dict[Child, int] = {}
        self._busy: dict[Child, object] = {}

    def probe(self) -> Found:
        for _ in range(self._demand.lanes_here([None] * len(self._setup.devices)) if self._hurry else 0):
            _tell(self._start(), LAUNCH)
        for _ in range(TRIES):
            self.submit((), None, PROBE)
            ((_, reply),) = self.replies()
            if isinstance(reply, SweepError):
                raise reply
            if not isinstance(reply, Death):
                return dict(reply)
        raise IncompleteRun(
            f"a checking process {reply.how} at the start; check the installation with `sweep devices`"
        )

    def staff(self, infos: Mapping[str, DeviceInfo]) -> list[Team]:
        self._room = self._demand.lanes_here(infos.values())
        for lane in list(self._numbers)[self._room :]:
            self._end(lane)
        return [tuple(infos)]

    def has_room(self, team: Team) -> bool:
        return len(self._busy) < self._room

    def submit(self, team: Team, ticket: object, order: object) -> None:
        lane = next((lane for lane in self._numbers if lane not in self._busy), None) or self._start()
        self._busy[lane] = ticket
        _tell(lane, order)

    def replies(self) -> list[tuple[object, Any]]:
        ready, replies = wait([lane.connection for lane in self._busy]), []
        for lane in [lane for lane in self._busy if lane.connection in ready]:
            try:
                reply = wire.receive(lane.connection)
            except (EOFError, OSError):
                reply = Death(describe_exit(self._end(lane)))
            replies.append((self._busy.pop(lane), reply))
        return replies

    def close(self) -> None:
        lanes, self._numbers, self._busy = list(self._numbers), {}, {}
        try:
            for lane in lanes:
                lane.process.terminate()  # a lane then waits for its own children to end
            for lane in lanes:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    lane.process.wait(CLOSING_SECONDS)
        finally:
            for lane in lanes:
                lane.kill()

    def _start(self) -> Child:
        number = next(n for n in itertools.count() if n not in self._numbers.values())
        origins = [spec.origin for spec in self._setup.devices if spec.origin is not None]
        lane = Child(
            "sweep.runner.lane", with_malloc_tuned(os.environ | ONE_THREAD, False), _STDERR, shared=origins
        )
        self._numbers[lane] = number
        _tell(lane, replace(self._setup, environment=self._setup.environment | {LANE: str(number)}))
        return lane

    def _end(self, lane: Child) -> int:
        del self._numbers[lane]
        return lane.kill()


def _tell(lane: Child, message: object) -> None:
    with contextlib.suppress(OSError):  # a dead lane is noticed when its reply is awaited
        wire.send(lane.connection, message)
