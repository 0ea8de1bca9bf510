"""A lane: a process that holds one worker for each device and checks one chunk at a time."""

import contextlib
import signal
import sys
import time
import traceback
from collections.abc import Iterable, Mapping
from dataclasses import replace
from multiprocessing.connection import Connection

from sweep.model.chunk_result import ChunkResult
from sweep.model.errors import IncompleteRun, SweepError
from sweep.model.job import DeviceInfo
from sweep.runner import wire
from sweep.runner.chunk_run import ChunkRun
from sweep.runner.chunks import Chunk
from sweep.runner.memory import collect_garbage_rarely, keep_large_blocks
from sweep.runner.orders import LAUNCH, PROBE, DeviceStates, LaneSetup
from sweep.runner.process import DeviceProcess
from sweep.runner.supervisor import Supervisor

# With --fail-fast, a chunk that is this quick is finished, since a rule is easier to find from many failures.
_SECONDS_FOR_MORE_FAILURES = 0.5
_FEW_CASES = 8
_FAILURES_TO_SHOW = 12


class Lane:
    def __init__(self, setup: LaneSetup, process_class: type[DeviceProcess] = DeviceProcess) -> None:
        self._setup = setup
        self._last_number: int | None = None
        self._devices = {}
        for spec in setup.devices:
            process = process_class(spec, setup.limits, setup.environment, setup.verbose)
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
            run = _run_until_it_fails if self._setup.fail_fast else _run_whole
            result = run(chunk, devices, states, self._setup)
        for device in devices.values():
            device.process.stop_if_bloated()
        if numbers := chunk.numbers[: result.cases]:
            pairs = zip(numbers, [self._last_number, *numbers], strict=False)
            result.ran_after = [(label, n, last) for n, last in pairs if last != n - 1 for label in devices]
            self._last_number = numbers[-1]
        if chunk.to_batch and (batch := chunk.to_batch(result.rows)):
            result.batch, result.rows = batch, [row for row in result.rows if row.failed][:_FAILURES_TO_SHOW]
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


def _run_whole(
    chunk: Chunk, devices: Mapping[str, Supervisor], states: DeviceStates, setup: LaneSetup
) -> ChunkResult:
    return ChunkRun(chunk, devices, states, setup).run()


def _run_until_it_fails(
    chunk: Chunk, devices: Mapping[str, Supervisor], states: DeviceStates, setup: LaneSetup
) -> ChunkResult:
    """A few cases at a time, so that the first hang does not wait for all the others in its chunk."""
    size = max(_FEW_CASES, *(device.process.spec.pack_size for device in devices.values()))
    whole, began, start = chunk.empty_result(), time.monotonic(), 0
    while start < len(chunk.cases):
        if time.monotonic() > began + _SECONDS_FOR_MORE_FAILURES and whole.has_failed:
            return replace(whole, cases=start, cut_short=True)
        part = slice(start, start := start + size)
        some = replace(chunk, cases=chunk.cases[part], numbers=chunk.numbers[part])
        whole.add(_run_whole(some, devices, states, setup))
    return whole


def main(parent: Connection) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    lane = Lane(wire.receive(parent))
    keep_large_blocks()
    collect_garbage_rarely()
    try:
        while True:
            order = wire.receive(parent)
            if order == LAUNCH:
                lane.launch()
                continue
            try:
                reply = lane.probe() if order == PROBE else lane.run(*order)
            except SweepError as error:
                wire.send(parent, error)
            except MemoryError:
                wire.send(
                    parent,
                    IncompleteRun("a checking process ran out of memory; lower --jobs, or use smaller cases"),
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
