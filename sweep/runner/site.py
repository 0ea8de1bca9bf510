"""Where lanes run: on this machine, or on a cluster."""

import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from sweep.model.errors import SweepError
from sweep.model.job import DeviceInfo

# Lanes are the parallelism, and a threaded matrix product would make the reference's last bits vary.
ONE_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1")
# How often an order is given to a new lane when its lane dies.
TRIES = 5
CLOSING_SECONDS = 3
_MOST_DEFAULT_LANES = 16
_BYTES_A_DEVICE, _BYTES_AN_ACCELERATOR = 2**30, 3 * 2**30
_BYTES_AN_ELEMENT = 64

# The labels of devices that share their lanes.
Team = tuple[str, ...]
Found = dict[str, DeviceInfo | SweepError]


@dataclass(frozen=True)
class Death:
    """It stands in the place of a lane's reply."""

    how: str


@dataclass(frozen=True)
class Demand:
    """What decides the number of lanes on a machine."""

    jobs: int | None = None
    largest_elements: int = 0

    def lanes(self, infos: Collection[DeviceInfo | None], cores: int, memory: int, gpus: int = 1) -> int:
        """Each core gets one by default, as far as memory goes and as the devices allow.

        Under Ray each process sees only one of its node's `gpus`.
        """
        workers = (
            _BYTES_AN_ACCELERATOR if one and one.platform != "cpu" else _BYTES_A_DEVICE for one in infos
        )
        a_lane = sum(workers) + self.largest_elements * _BYTES_AN_ELEMENT
        lanes = self.jobs or min(cores, max(_MOST_DEFAULT_LANES, gpus), memory // a_lane)
        # A lane has a worker for each device, so devices on the same hardware divide its places.
        for one in infos:
            if one and one.max_processes:
                lanes = min(
                    lanes, max(1, one.max_processes // one.sharers(infos)) * (gpus if one.is_per_gpu else 1)
                )
        # Ray fills one GPU before the next, so only equal shares reach them all.
        return max(1, lanes if self.jobs or lanes < gpus else lanes - lanes % gpus)

    def lanes_here(self, infos: Collection[DeviceInfo | None]) -> int:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return self.lanes(infos, cores, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))


class Site(ABC):
    @abstractmethod
    def probe(self) -> Found:
        """Start every device, and say for each what it is or why it cannot run."""

    @abstractmethod
    def staff(self, infos: Mapping[str, DeviceInfo]) -> list[Team]:
        """Allow lanes for these devices."""

    @abstractmethod
    def has_room(self, team: Team) -> bool:
        """Whether a lane would take an order now."""

    @abstractmethod
    def submit(self, team: Team, ticket: object, order: object) -> None: ...

    @abstractmethod
    def replies(self) -> list[tuple[object, object]]:
        """Wait for news, and give the tickets that have a reply or a Death, perhaps none."""

    def why_no_more_lanes(self, team: Team) -> str | None:
        """Why the team will get no more lanes, if that is so."""
        return None

    @abstractmethod
    def close(self) -> None:
        """End every lane."""
