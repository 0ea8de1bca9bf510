"""A lane: a process that holds one worker for each device and checks one chunk at a time."""

import contextlib
import signal
import sys
import time
import traceback
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection

import numpy as np

from sweep.judge.diff import compare
from sweep.judge.dtypes import FORMATS
from sweep.model.errors import IncompleteRun, SweepError
from sweep.model.job import Answer, Computed, DeviceInfo, Job
from sweep.model.notes import Fact
from sweep.model.row import Row
from sweep.runner import wire
from sweep.runner.blame import Outcome
from sweep.runner.check import Checker, Question, Sighting, question_on
from sweep.runner.chunks import CHUNK_ELEMENTS, Chunk, ChunkResult, Excuser
from sweep.runner.memory import collect_garbage_rarely, keep_freed_memory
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
    whole, began, start = ChunkResult.of(chunk), time.monotonic(), 0
    while start < len(chunk.cases):
        if time.monotonic() > began + _SECONDS_FOR_MORE_FAILURES and whole.has_failed:
            return replace(whole, cases=start, cut_short=True)
        part = slice(start, start := start + size)
        some = replace(chunk, cases=chunk.cases[part], numbers=chunk.numbers[part])
        whole.add(_run_whole(some, devices, states, setup))
    return whole


class ChunkRun:
    def __init__(
        self, chunk: Chunk, devices: Mapping[str, Supervisor], states: DeviceStates, setup: LaneSetup
    ) -> None:
        self._chunk = chunk
        self._devices = devices
        self._states = states
        self._setup = setup
        self._result = ChunkResult.of(chunk)
        # The baseline's outcome of each case. On a cluster the baseline may be in another lane.
        self._baseline: list[Outcome] = []

    def run(self) -> ChunkResult:
        chunk, result, labels = self._chunk, self._result, list(self._devices)
        questions = [question_on(self._setup.source(case)) for case in chunk.cases]
        turns = [label for label in labels if chunk.only in (None, label)]
        for label in (turns := sorted(turns, key=lambda label: label != self._states.baseline)):
            self._check_device(label, questions, last_use=label == turns[-1])
        order = {case.line: number for number, case in enumerate(chunk.cases)}
        numbers = dict(zip(order, chunk.numbers, strict=False))
        result.rows.sort(key=lambda row: (order[row.case.line], labels.index(row.device)))
        for row in result.rows:
            row.case_number = numbers.get(row.case.line)
        result.answered = {label for label, device in self._devices.items() if device.has_answered}
        result.lost = {label: device.lost for label, device in self._devices.items() if device.lost}
        for label, device in self._devices.items():
            result.kills[label], device.kills = device.kills, 0
        return result

    def _check_device(self, label: str, questions: Sequence[Question], last_use: bool) -> None:
        device, info = self._devices[label], self._states.infos[label]
        self._make_room_for(label)
        known = self._chunk.known(device, info, self._setup) if self._chunk.known else None
        checker = Checker(label, info, self._setup, partial(self._run_jobs, device, known))
        seen = checker.check(questions, last_use)
        sightings = [one for some in seen for one in some]
        if known:
            self._result.rule_counts += known.mark(sightings)
        for some in seen:
            _recheck_alone(some, device, checker)
        for some, theirs_too in zip(seen, self._baseline, strict=False):
            for one in some:
                self._compare(
                    one.row, one.outcome.answers[one.row.tensor], theirs_too.answers[one.row.tensor]
                )
        if label == self._states.baseline:
            self._baseline = [some[0].outcome for some in seen]
        self._result.rows += [one.row for one in sightings]

    def _make_room_for(self, label: str) -> None:
        """Devices take turns on hardware that cannot hold them all."""
        infos = self._states.infos
        rivals = {name: one for name, one in infos.items() if infos[label].sharers([one])}
        if any((one.max_processes or 0) < len(rivals) for one in rivals.values()):
            for other in rivals.keys() - {label}:
                self._devices[other].process.stop()

    def _run_jobs(self, device: Supervisor, known: Excuser | None, jobs: Sequence[Job]) -> list[Outcome]:
        outcomes = (known or device).run(jobs)
        self._result.blames += [blame for outcome in outcomes for blame in outcome.blames]
        if sum(job.case.elements for job in jobs) > CHUNK_ELEMENTS:
            device.process.stop()  # a framework keeps the memory of a large case
        return outcomes

    def _compare(self, row: Row, ours: Answer, theirs: Answer) -> None:
        if (
            isinstance(ours, Computed)
            and isinstance(theirs, Computed)
            and ours.values.shape == theirs.values.shape
        ):
            values = [ours.values, theirs.values]
            if row.case.source.nonfinite or row.case.source.supplied:
                # Correct kernels may differ in which non-finite value they give.
                values = [np.where(np.isfinite(one), one, np.nan) for one in values]
            diff = compare(
                values[0], values[1], self._setup.tolerance, FORMATS[row.case.result(row.tensor).dtype]
            )
            row.baseline = self._states.baseline
            row.baseline_n_diff = diff.n_diff
            row.baseline_n_over_tolerance = diff.n_over_tolerance
            row.baseline_max_abs_diff = diff.max_abs_diff


def _recheck_alone(of_a_case: Sequence[Sighting], device: Supervisor, checker: Checker) -> None:
    """A stale cache gives wrong values that `sweep case` will not show, so the row has to say so."""
    failures = [one for one in of_a_case if one.row.failed and not (one.row.unstable or one.outcome.fault)]
    failures = [one for one in failures if one.job is failures[0].job]
    again = device.recheck(failures[0].job) if failures else None
    if again is None or again.fault:
        return
    question = question_on(failures[0].job, [one.row.tensor for one in failures])
    for first, second in zip(failures, checker.judge(question, again), strict=True):
        if not second.row.failed:
            first.row.unstable = True
            first.row.notes.append(Fact.PASSED_ALONE())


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
