"""Lanes as the actors of a Ray cluster."""

import importlib.util
from collections.abc import Callable

from sweep.model.errors import IncompleteRun
from sweep.runner.orders import LaneSetup
from sweep.runner.site import Demand, Site


def open_cluster(address: str, setup: LaneSetup, demand: Demand, say: Callable[[str], None]) -> Site:
    if not importlib.util.find_spec("ray"):
        raise IncompleteRun('--ray needs Ray; install it with `pip install ".[ray]"` in a clone of sweep')
    from sweep.runner.cluster.site import RaySite

    return RaySite(address, setup, demand, say)
