"""The device's side of a lane: a template process, and the workers that are forked from it.

The template imports the framework once and never runs a kernel. A fresh worker is then a fork away, which
makes it cheap to rerun a failure alone.
"""

import contextlib
import faulthandler
import gc
import mmap
import os
import platform
import resource
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle

import numpy as np

from sweep.devices.base import Device, Suspicion, Unavailable
from sweep.devices.spec import DeviceSpec
from sweep.devices.user_code import describe, failure_of
from sweep.model.errors import SweepError
from sweep.model.job import DeviceInfo, Job
from sweep.runner import wire
from sweep.runner.memory import keep_freed_memory, poison_fresh_memory, return_freed_memory
from sweep.runner.orders import SLOW_START_SECONDS
from sweep.runner.wire import PACK_DONE, Done, Raised, Suspected, encode


def main(control: Connection) -> None:
    """Forks a worker for each connection that the lane hands over, and tells its pid and its exit code."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.set_inheritable(control.fileno(), False)
    spec = wire.receive(control)
    device = spec.device()
    # On macOS the system's libraries do not survive a fork, so there each worker imports for itself.
    preloaded = sys.platform == "linux"
    gc.disable()  # it would find no garbage, and take a tenth of the import's time
    refusal = refusal_of(device.load) if preloaded else None
    gc.freeze()
    gc.enable()
    # A worker sets this once it has seen that the user's file can be loaded before a fork.
    may_share = mmap.mmap(-1, 1)
    with contextlib.suppress(EOFError, OSError):
        while True:
            descriptor = recv_handle(control)
            os.set_inheritable(descriptor, False)
            with Connection(descriptor) as connection:
                asked = wire.receive(connection)
                if may_share[0] and asked == spec:
                    refusal_of(device.load_own_code)
                pid = os.fork()
                if not pid:
                    control.close()
                    if asked != spec or not preloaded:
                        device = asked.device()
                        refusal, may_share = refusal_of(device.load), mmap.mmap(-1, 1)
                    _live(device, asked, connection, refusal, may_share)
            wire.send(control, pid)
            wire.send(control, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def refusal_of(step: Callable[[], object]) -> SweepError | None:
    try:
        step()
    except SweepError as error:
        return error
    except Exception as error:
        return Unavailable(f"it does not start: {describe(error)}")
    return None


def _start(device: Device, spec: DeviceSpec, may_share: mmap.mmap) -> DeviceInfo:
    file = device.load_own_code()
    may_share[0] = bool(file and file.can_be_forked)
    info = device.start()
    own = {"python": platform.python_version(), "numpy": np.__version__} if spec.python else {}
    return replace(info, versions=info.versions | own)


def _live(
    device: Device, spec: DeviceSpec, connection: Connection, refusal: SweepError | None, may_share: mmap.mmap
) -> None:
    try:
        faulthandler.enable(all_threads=False)
        began, found = time.monotonic(), list[DeviceInfo]()
        refusal = refusal or refusal_of(lambda: found.append(_start(device, spec, may_share)))
        if refusal:
            wire.send(connection, refusal)
        else:
            wire.send(connection, found[0])
            serving = _Serving(
                device,
                connection,
                time.monotonic() - began,
                spec.runs_own_code and found[0].platform == "cpu",
            )
            Suspicion.announce = lambda meaning: wire.send_plain(connection, Suspected(meaning))
            keep_freed_memory()
            poison_fresh_memory()
            needed = 0
            while serving.does(wire.receive(connection)):
                if spec.graph_size > 1:
                    needed = return_freed_memory(needed)
        connection.poll(None)  # the lane ends a worker, so that an exit always means a crash
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(1)


@dataclass
class _Serving:
    device: Device
    connection: Connection
    start_seconds: float
    # A user's kernel on the CPU keeps its worker after an error, if a new one would take long to get going.
    may_outlive_errors: bool
    _first_call_seconds: float | None = None

    def does(self, order: Callable[[Device], object] | list[list[Job]]) -> bool:
        """Returns whether the process is still fit for use."""
        return self._do(order) if callable(order) else self._run(order)

    def _do(self, task: Callable[[Device], object]) -> bool:
        try:
            wire.send(self.connection, Done(task(self.device)))
        except SweepError as error:
            wire.send(self.connection, Done(error=error))
        except BaseException as error:
            wire.send(self.connection, Raised(failure_of(error), survived=False))
            return False
        return True

    def _run(self, packs: list[list[Job]]) -> bool:
        """Runs the packs up to the first exception."""
        for pack in packs:
            began = time.monotonic()
            try:
                for reply in self.device.replies(pack):
                    wire.send_plain(self.connection, encode(reply))
            except BaseException as error:
                is_kept = self.may_outlive_errors and self._is_slow(began) and isinstance(error, Exception)
                wire.send(
                    self.connection,
                    raised := Raised(failure_of(error), is_kept or self.device.survives(error)),
                )
                return raised.survived
            self._is_slow(began)
            wire.send_plain(self.connection, PACK_DONE)
        return True

    def _is_slow(self, began: float) -> bool:
        if self._first_call_seconds is None:
            self._first_call_seconds = time.monotonic() - began
        return self.start_seconds + self._first_call_seconds > SLOW_START_SECONDS
