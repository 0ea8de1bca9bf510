"""The parent's side: lanes, fed with chunks until all are done."""

import contextlib
import os
import subprocess
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping
from multiprocessing.connection import wait
from typing import Any

from sweep.model.errors import IncompleteRun, SweepError
from sweep.model.job import DeviceInfo
from sweep.runner import wire
from sweep.runner.child import Child, describe_exit
from sweep.runner.chunks import Chunk, ChunkResult
from sweep.runner.lane import PROBE
from sweep.runner.orders import LaneSetup, Standing

# Lanes are the parallelism, and a threaded matrix product would make the reference's last bits vary.
_ONE_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1")
_STDERR = 2
_TRIES = 5
_CLOSING_SECONDS = 3
_MOST_DEFAULT_LANES = 16
_BYTES_A_DEVICE = 2**30
_BYTES_AN_ELEMENT = 64


def lane_count(asked: int | None, infos: Mapping[str, DeviceInfo], largest_elements: int) -> int:
    """By default a lane for each core, as far as memory goes; never more than a device allows."""
    if asked is None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        a_lane = len(infos) * _BYTES_A_DEVICE + largest_elements * _BYTES_AN_ELEMENT
        asked = max(1, min(cores, _MOST_DEFAULT_LANES, memory // a_lane))
    return min(asked, *(info.max_processes or asked for info in infos.values()))


class Pool:
    """Use it in a `with` block, which ends every process that it started."""

    def __init__(self, setup: LaneSetup) -> None:
        self._setup = setup
        self._idle: list[Child] = []
        self._busy: dict[Child, Any] = {}

    def __enter__(self) -> "Pool":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        lanes = [*self._idle, *self._busy]
        self._idle, self._busy = [], {}
        try:
            for lane in lanes:
                lane.process.terminate()  # a lane then waits for its own children to end
            for lane in lanes:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    lane.process.wait(_CLOSING_SECONDS)
        finally:
            for lane in lanes:
                lane.kill()

    def probe(self) -> dict[str, DeviceInfo | SweepError]:
        found: dict[str, DeviceInfo | SweepError] = next(self._work(iter([("the start", PROBE)]), lanes=1))
        return found

    def run(self, chunks: Iterable[Chunk], standing: Standing, lanes: int) -> Iterator[ChunkResult]:
        """Results come as they finish. `standing` is kept up to date, and sent with each chunk."""
        orders = ((f"`{chunk.cases[0]}`", (chunk, standing)) for chunk in chunks)
        for result in self._work(orders, lanes):
            for label, reason in result.lost.items():
                standing.lost.setdefault(label, reason)
            standing.answered.update(result.answered)
            yield result
            if standing.lost.keys() >= standing.infos.keys():
                return

    def _work(self, orders: Iterator[tuple[str, Any]], lanes: int) -> Iterator[Any]:
        """Each order comes with its name. One whose lane dies is given to a new lane."""
        again: deque[tuple[str, Any]] = deque()
        deaths: Counter[str] = Counter()
        replies: list[Any] = []
        while True:
            while len(self._busy) < lanes and (named := again.popleft() if again else next(orders, None)):
                self._assign(named)
            # Only now, so that the lanes work while the parent writes.
            yield from replies
            replies = []
            if not self._busy:
                return
            ready = wait([lane.connection for lane in self._busy])
            lane = next(lane for lane in self._busy if lane.connection in ready)
            try:
                reply = wire.receive(lane.connection)
            except (EOFError, OSError):
                named, code = self._busy.pop(lane), lane.kill()
                deaths[named[0]] += 1
                if deaths[named[0]] == _TRIES:
                    cure = "if memory ran out, lower --jobs or use smaller cases"
                    raise IncompleteRun(f"the lane {describe_exit(code)} at {named[0]}; {cure}") from None
                again.append(named)
                continue
            if isinstance(reply, SweepError):
                raise reply
            del self._busy[lane]
            self._idle.append(lane)
            replies.append(reply)

    def _assign(self, named: tuple[str, Any]) -> None:
        fresh = not self._idle
        lane = Child("sweep.runner.lane", os.environ | _ONE_THREAD, _STDERR) if fresh else self._idle.pop()
        self._busy[lane] = named
        with contextlib.suppress(OSError):  # a dead lane is noticed when its reply is awaited
            if fresh:
                wire.send(lane.connection, self._setup)
            wire.send(lane.connection, named[1])
