"""Checking cases as a run does, but only for a given time and with the rows kept in memory."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, takewhile

from sweep.devices.spec import DeviceSpec
from sweep.known.matching import Matcher
from sweep.model.case import Case
from sweep.model.errors import IncompleteRun, SweepError
from sweep.model.job import DeviceInfo
from sweep.model.verdict import Blame, Verdict
from sweep.runner.chunks import Chunk
from sweep.runner.local import LocalSite
from sweep.runner.orders import DeviceStates
from sweep.runner.pool import Pool
from sweep.runner.site import Demand
from sweep.runs.request import Request, lane_setup


def _checked(rows: Iterable[Verdict]) -> list[Verdict]:
    """A known crash gave no tensor to judge, so it does not count, as in a run's verdict."""
    return [row for row in rows if row.failed or row.digest]


@dataclass
class TimedRun:
    config: str
    spec: DeviceSpec
    info: DeviceInfo
    planned: int
    lanes: int
    rows: list[Verdict] = field(default_factory=list)
    # The time of all but the first `untimed` rows.
    seconds: float = 0
    untimed: int = 0
    # Why the device was given up, if it was.
    lost: str = ""

    @property
    def checked(self) -> list[Verdict]:
        return _checked(self.rows)

    @property
    def seconds_a_case(self) -> float | None:
        cases = len({row.case for row in _checked(self.rows[self.untimed :])})
        return self.seconds / cases if cases else None

    def add(self, rows: Iterable[Verdict], blames: Iterable[Blame]) -> None:
        self.rows += rows
        for blame in blames:
            for place, row in enumerate(self.rows):
                if row.tensor == "output" and row.case.id == blame.case_id:
                    self.rows[place] = row.revised(
                        status=blame.status, notes=(blame.note,), failed=True, known=False
                    )


def run_for_a_time(
    request: Request, spec: DeviceSpec, chunks: Sequence[list[Case]], seconds: float
) -> Iterator[TimedRun]:
    """Yields the same run each time it has grown. A chunk that has begun in time is finished."""
    setup = replace(lane_setup([spec], request.settings), spot_checks=request.plan.spot_checks)
    demand = Demand(request.settings.jobs, request.plan.census.largest_elements)
    with Pool(LocalSite(setup, demand, hurry=True)) as pool:
        info = pool.probe()[spec.label]
        if isinstance(info, SweepError):
            raise IncompleteRun(f"device {spec.argument} is not available: {info}")
        run = TimedRun(
            request.config.source.name, spec, info, sum(map(len, chunks)), demand.lanes_here([info])
        )
        states = DeviceStates({spec.label: info}, spec.label)
        known = Matcher(request.rules, [spec], states.infos)

        def check(some: Iterable[list[Case]]) -> Iterator[TimedRun]:
            for result in pool.run((Chunk(n, one, known.excuser) for n, one in enumerate(some)), states):
                run.add(result.rows, result.blames)
                run.lost = states.lost.get(spec.label, "")
                yield run

        # Each lane starts its worker on one case before the clock does, as the plain loop's worker does.
        first, later = chunks[: run.lanes], chunks[run.lanes :]
        yield from check(one[:1] for one in first)
        began, run.untimed = time.monotonic(), len(run.rows)
        rest = filter(None, chain((one[1:] for one in first), later))
        for _ in check(takewhile(lambda _: time.monotonic() < began + seconds, rest)):
            run.seconds = time.monotonic() - began
            yield run
