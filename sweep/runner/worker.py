"""The device's side of a lane: a template process, and the workers that are forked from it.

The template imports the framework once and never runs a kernel. A fresh worker is then a fork away, which
makes it cheap to rerun a failure alone.
"""

import contextlib
import faulthandler
import gc
import os
import platform
import resource
import sys
import traceback
from collections.abc import Callable
from dataclasses import replace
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
    with contextlib.suppress(EOFError, OSError):
        while True:
            descriptor = recv_handle(control)
            os.set_inheritable(descriptor, False)
            with Connection(descriptor) as connection:
                asked = wire.receive(connection)
                pid = os.fork()
                if not pid:
                    control.close()
                    if asked != spec or not preloaded:
                        device = asked.device()
                        refusal = refusal_of(device.load)
                    _live(device, asked, connection, refusal)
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


def _start(device: Device, spec: DeviceSpec) -> DeviceInfo:
    info = device.start()
    own = {"python": platform.python_version(), "numpy": np.__version__} if spec.python else {}
    return replace(info, versions=info.versions | own)


def _live(device: Device, spec: DeviceSpec, connection: Connection, refusal: SweepError | None) -> None:
    try:
        faulthandler.enable(all_threads=False)
        refusal = refusal or refusal_of(lambda: wire.send(connection, _start(device, spec)))
        if refusal:
            wire.send(connection, refusal)
        else:
            Suspicion.announce = lambda meaning: wire.send_plain(connection, Suspected(meaning))
            keep_freed_memory()
            poison_fresh_memory()
            needed = 0
            while (_do if callable(order := wire.receive(connection)) else _serve)(device, connection, order):
                if spec.graph_size > 1:
                    needed = return_freed_memory(needed)
        connection.poll(None)  # the lane ends a worker, so that an exit always means a crash
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(1)


def _do(device: Device, connection: Connection, task: Callable[[Device], object]) -> bool:
    try:
        wire.send(connection, Done(task(device)))
    except SweepError as error:
        wire.send(connection, Done(error=error))
    except BaseException as error:
        wire.send(connection, Raised(failure_of(error), survived=False))
        return False
    return True


def _serve(device: Device, connection: Connection, packs: list[list[Job]]) -> bool:
    """Runs the packs up to the first exception. Returns whether the process is still fit for use."""
    for pack in packs:
        try:
            for reply in device.replies(pack):
                wire.send_plain(connection, encode(reply))
        except BaseException as error:
            wire.send(connection, raised := Raised(failure_of(error), device.survives(error)))
            return raised.survived
        wire.send_plain(connection, PACK_DONE)
    return True
