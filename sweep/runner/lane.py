"""A lane: a process that holds one worker for each device and checks one chunk at a time."""

import contextlib
import signal
import sys
import traceback
from collections.abc import Iterable
from multiprocessing.connection import Connection

from sweep.model.errors import IncompleteRun, SweepError
from sweep.model.job import DeviceInfo
from sweep.runner import wire
from sweep.runner.chunk_run import ChunkRun
from sweep.runner.chunks import Chunk, ChunkResult
from sweep.runner.memory import collect_garbage_rarely, keep_freed_memory
from sweep.runner.orders import LAUNCH, PROBE, DeviceStates, LaneSetup
from sweep.runner.process import DeviceProcess
from sweep.runner.supervisor import Supervisor


class Lane:
    def __init__(self, setup: LaneSetup) -> None:
        self._setup = setup
        self._devices = {}
        for spec in setup.devices:
            process = DeviceProcess(spec, setup.limits, setup.environment, setup.verbose)
            self._devices[spec.label] = Supervisor(process, setup)

    def probe(self) -> dict[str, DeviceInfo | SweepError]:
        """Start every device, and say for each what it is or why it cannot run."""
        self.launch()
        found: dict[str, DeviceInfo | SweepError] = {}
        for label, device in self._devices.items():
            try:
                found[label] = info = device.process.start()
                if info.max_processes:
                    device.process.stop()
            except SweepError as error:
                found[label] = error
        return found

    def run(self, chunk: Chunk, states: DeviceStates) -> ChunkResult:
        devices = {label: self._devices[label] for label in states.infos}
        for label, device in devices.items():
            device.process.info = states.infos[label]
            device.has_answered |= label in states.answered
            device.lost = device.lost or states.lost.get(label)
        self._launch(devices.values())
        with contextlib.ExitStack() as stack:
            if chunk.stand_in:
                stack.enter_context(devices[chunk.stand_in.label].process.acting_as(chunk.stand_in))
            result = ChunkRun(chunk, devices, states, self._setup).run()
        for device in devices.values():
            device.process.stop_if_bloated()
        return result

    def launch(self) -> None:
        self._launch(self._devices.values())

    def _launch(self, devices: Iterable[Supervisor]) -> None:
        """All at once, so that their imports overlap. One that fails says why when it is started."""
        for device in devices:
            if not device.lost:
                with contextlib.suppress(SweepError):
                    device.process.launch()

    def close(self) -> None:
        for device in self._devices.values():
            device.process.close()


def main(parent: Connection) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    lane = Lane(wire.receive(parent))
    keep_freed_memory()
    collect_garbage_rarely()
    try:
        while True:
            order = wire.receive(parent)
            if order == LAUNCH:
                lane.launch()
                continue
            try:
                reply = lane.probe() if order == PROBE else lane.run(*order)
            except MemoryError:
                wire.send(
                    parent, IncompleteRun("a lane ran out of memory; lower --jobs, or use smaller cases")
                )
            except Exception:
                wire.send(
                    parent, IncompleteRun(f"an internal error; please report it:\n{traceback.format_exc()}")
                )
            else:
                wire.send(parent, reply)
    except (EOFError, ConnectionError):
        pass  # the parent has gone
    finally:
        lane.close()
