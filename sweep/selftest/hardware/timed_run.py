"""Checking cases as a run does, but only for a given time and with the rows kept in memory."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile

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


@dataclass
class TimedRun:
    config: str
    spec: DeviceSpec
    info: DeviceInfo
    planned: int
    lanes: int
    rows: list[Verdict] = field(default_factory=list)
    seconds: float = 0
    # Why the device was given up, if it was.
    lost: str = ""

    @property
    def checked(self) -> list[Verdict]:
        """A known crash gave no tensor to judge, so it does not count, as in a run's verdict."""
        return [row for row in self.rows if row.failed or row.digest]


def run_for_a_time(
    request: Request, spec: DeviceSpec, chunks: Sequence[list[Case]], seconds: float
) -> TimedRun:
    """A chunk that has begun in time is finished."""
    setup = replace(lane_setup([spec], request.settings), spot_checks=request.plan.spot_checks)
    demand = Demand(request.settings.jobs, request.plan.census.largest_elements)
    with Pool(LocalSite(setup, demand, hurry=True)) as pool:
        info = pool.probe()[spec.label]
        if isinstance(info, SweepError):
            raise IncompleteRun(f"device {spec.argument} is not available: {info}")
        run = TimedRun(
            request.config.source.name, spec, info, sum(map(len, chunks)), demand.lanes_here([info])
        )
        states, began = DeviceStates({spec.label: info}, spec.label), time.monotonic()
        known = Matcher(request.rules, [spec], states.infos)
        in_time = takewhile(lambda _: time.monotonic() < began + seconds, chunks)
        blames: dict[str, Blame] = {}
        for result in pool.run(
            (Chunk(n, one, known.excuser_for(one)) for n, one in enumerate(in_time)), states
        ):
            run.rows += result.rows
            blames |= {blame.case_id: blame for blame in result.blames}
        run.seconds, run.lost = time.monotonic() - began, states.lost.get(spec.label, "")
    for place, row in enumerate(run.rows):
        if row.tensor == "output" and (blame := blames.get(row.case.id)):
            run.rows[place] = row.revised(status=blame.status, notes=(blame.note,), failed=True, known=False)
    return run
