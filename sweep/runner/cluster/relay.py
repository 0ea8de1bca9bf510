"""On a node: the same lane process as a local run has, with its orders and replies passed on unread."""

import contextlib
import os
import pickle
import subprocess
from dataclasses import replace
from pathlib import Path

from sweep.runner import wire
from sweep.runner.child import Child, describe_exit
from sweep.runner.cluster.bundle import mirrored, unpacked
from sweep.runner.site import CLOSING_SECONDS, ONE_THREAD, Death

_STDERR = 2
# By these Ray tells an actor which accelerators it has been given.
_GRANTS = ("_VISIBLE_DEVICES", "_VISIBLE_CHIPS", "_HOST_BOUNDS", "ONEAPI_DEVICE_SELECTOR")


class Relay:
    def __init__(self, root: Path, pickled_setup: bytes, folder: str, here: bool) -> None:
        """`folder` is the parent's working directory, and `here` says that this is the parent's machine."""
        setup = pickle.loads(pickled_setup)
        if here:
            environment = setup.environment | {k: v for k, v in os.environ.items() if k.endswith(_GRANTS)}
        else:
            # Ray sets this to the actor's share of the cores, and a local run leaves it alone.
            environment = {k: v for k, v in os.environ.items() if k != "OMP_NUM_THREADS"} | setup.environment
            setup = replace(setup, devices=[unpacked(spec, root) for spec in setup.devices])
            mirrored(folder, root).mkdir(parents=True, exist_ok=True)
        os.chdir(folder if here else mirrored(folder, root))
        self._lane = Child("sweep.runner.lane", environment | ONE_THREAD, _STDERR, scratch=str(root))
        with contextlib.suppress(OSError):  # a dead lane is noticed when its reply is awaited
            wire.send(self._lane.connection, replace(setup, environment=environment))

    def ask(self, order: bytes) -> bytes:
        try:
            wire.send_pickle(self._lane.connection, order)
            return bytes(wire.receive_pickle(self._lane.connection))
        except (EOFError, OSError):
            return pickle.dumps(Death(describe_exit(self._lane.kill())))

    def close(self) -> None:
        self._lane.process.terminate()  # a lane then waits for its own children to end
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._lane.process.wait(CLOSING_SECONDS)
        self._lane.kill()
