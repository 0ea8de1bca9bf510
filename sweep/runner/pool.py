"""The parent's side: lanes, fed with chunks until all are done."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from sweep.model.chunk_result import ChunkResult
from sweep.model.errors import IncompleteRun, SweepError
from sweep.runner.chunks import Chunk
from sweep.runner.orders import DeviceStates
from sweep.runner.site import TRIES, Death, Found, Site, Team

# A quick team's rows wait in memory for a slow team's, so it may get only this many chunks ahead.
_LEAD = 64


@dataclass
class _Task:
    """A chunk for one team."""

    chunk: Chunk
    team: Team
    # Shared by the chunk's tasks.
    results: list[ChunkResult]
    deaths: int = 0


@dataclass
class _Schedule:
    chunks: Iterator[Chunk]
    queues: dict[Team, deque[_Task]]
    unfinished: int = 0
    finished: list[list[ChunkResult]] = field(default_factory=list)
    all_dealt: bool = False

    @property
    def is_done(self) -> bool:
        return self.all_dealt and not self.unfinished

    def next_task(self, team: Team) -> _Task | None:
        if not self.queues[team] and max(map(len, self.queues.values())) < _LEAD:
            self._deal()
        return self.queues[team].popleft() if self.queues[team] else None

    def _deal(self) -> None:
        chunk = next(self.chunks, None)
        self.all_dealt = chunk is None
        if chunk:
            # The rows of several teams have to be joined first.
            chunk = replace(chunk, to_batch=None) if len(self.queues) > 1 else chunk
            results: list[ChunkResult] = []
            self.unfinished += 1
            for one, queue in self.queues.items():
                queue.append(_Task(chunk, one, results))

    def settle(self, task: _Task, result: ChunkResult) -> None:
        task.results.append(result)
        if len(task.results) == len(self.queues):
            self.unfinished -= 1
            self.finished.append(task.results)


class Pool:
    """Use it in a `with` block, which ends every process that it started."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._teams: list[Team] = []

    def __enter__(self) -> "Pool":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._site.close()

    def probe(self) -> Found:
        return self._site.probe()

    def run(self, chunks: Iterable[Chunk], states: DeviceStates) -> Iterator[ChunkResult]:
        """Results come as they finish. `states` is kept up to date, and sent with each chunk."""
        self._teams = self._teams or self._site.staff(states.infos)
        queues: dict[Team, deque[_Task]] = {team: deque() for team in self._teams}
        schedule = _Schedule(iter(chunks), queues)
        while True:
            for team in queues:
                self._feed(team, schedule, states)
            # Yield only after feeding the lanes, so that they work while the parent writes.
            while schedule.finished:
                yield ChunkResult.joined(schedule.finished.pop(0), list(states.infos))
            if schedule.is_done or states.lost.keys() >= states.infos.keys():
                return
            for task, reply in self._site.replies():
                assert isinstance(task, _Task)
                _take(task, reply, schedule, states)

    def _feed(self, team: Team, schedule: _Schedule, states: DeviceStates) -> None:
        reason = self._site.why_no_more_lanes(team)
        if reason:
            for label in team:
                states.lost.setdefault(label, str(reason))
        if states.lost.keys() >= set(team):
            lost = {label: states.lost[label] for label in team}
            while schedule.queues[team]:
                task = schedule.queues[team].popleft()
                schedule.settle(task, replace(task.chunk.empty_result(), lost=lost))
            return
        own = replace(states, infos={label: states.infos[label] for label in team})
        while self._site.has_room(team) and (next_task := schedule.next_task(team)):
            self._site.submit(team, next_task, (next_task.chunk, own))


def _take(task: _Task, reply: object, schedule: _Schedule, states: DeviceStates) -> None:
    if isinstance(reply, SweepError):
        raise reply
    if isinstance(reply, ChunkResult):
        for label, reason in reply.lost.items():
            states.lost.setdefault(label, reason)
        states.answered.update(reply.answered)
        schedule.settle(task, reply)
        return
    assert isinstance(reply, Death)
    task.deaths += 1
    if task.deaths == TRIES:
        cure = "if memory ran out, lower --jobs or use smaller cases"
        raise IncompleteRun(f"a checking process {reply.how} at `{task.chunk.cases[0]}`; {cure}")
    schedule.queues[task.team].appendleft(task)
