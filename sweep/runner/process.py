"""The lane's handle on one device: start a worker, give it packs, see how it ends."""

import contextlib
import os
import select
import signal
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from multiprocessing.reduction import send_handle
from typing import Any

from sweep.devices.base import MISALIGNED, PROFILER, Device, Unavailable
from sweep.devices.spec import DeviceSpec
from sweep.model.case import Case
from sweep.model.errors import SweepError
from sweep.model.job import Answer, DeviceInfo, Job
from sweep.model.verdict import Status
from sweep.runner import wire
from sweep.runner.child import Child, Copy, describe_exit, name_of_exit
from sweep.runner.memory import private_bytes, with_malloc_tuned
from sweep.runner.orders import TimeLimits
from sweep.runner.outcome import Fault, Outcome
from sweep.runner.output import Output
from sweep.runner.wire import PACK_DONE, Raised, Suspected, decode

_REMEMBERED_CASES = 256
_START_TRIES = 3
_EXIT_SECONDS = 10
# While a worker has this many packs left, let its answers pile up. Waking for each one would cost a tenth of
# a small case's time.
_PACKS_AHEAD = 16
_REST_SECONDS = 0.005
# Replace a worker that has grown by this much since its first chunk.
_BLOAT_BYTES = 2**27
# An accelerator's libraries load each kernel when it is first used, which looks like growth.
_ACCELERATOR_BLOAT_BYTES = 2**31
# Restart no more often than keeps start-up under 5% of the time.
_LIVES_A_START = 20
_PROFILER_CRASHES = (
    "it crashed as it started with the profiler on, so the column `kernel` names no GPU kernels"
)


class _Ended(Exception):
    def __init__(self, fault: Fault) -> None:
        self.fault = fault


class DeviceProcess:
    # Whether its kernels run in the process that made it.
    is_our_own = False
    # What its latest worker took.
    seconds_to_start = 0.0

    def __init__(
        self, spec: DeviceSpec, limits: TimeLimits, environment: Mapping[str, str], echo: bool
    ) -> None:
        self.spec = spec
        # What the first worker said of the device. Every later one must say the same.
        self.info: DeviceInfo | None = None
        self._limits = limits
        self._environment = with_malloc_tuned(environment)
        self._output = Output(echo)
        self._template: Child | None = None
        self._worker: Connection | None = None
        self._pid: int | None = None
        self._may_rest = False
        self._suspicion = ""
        self._remarks: tuple[str, ...] = ()
        self._settled_bytes: int | None = None
        self._replaceable_at = 0.0
        self._history: deque[Case] = deque(maxlen=_REMEMBERED_CASES)

    @property
    def has_a_worker(self) -> bool:
        return self._worker is not None

    @property
    def is_warm(self) -> bool:
        """Whether there is a worker, and it has run something."""
        return self._worker is not None and bool(self._history)

    def launch(self) -> Child:
        """Begin importing the framework, without waiting for it."""
        if self._template is None:
            python, origin, output = self.spec.python, self.spec.origin, self._output.writer
            try:
                if origin is None:
                    self._template = Child("sweep.runner.worker", self._environment, output, python)
                else:
                    self._template = Copy(origin, self._environment, output)
            except OSError as error:
                raise Unavailable(
                    f"{python or 'Python'} cannot be run ({error.strerror}); check it"
                ) from None
            with contextlib.suppress(OSError):  # a template that died at once is noticed by `start`
                wire.send(self._template.connection, self.spec)
        return self._template

    def start(self) -> DeviceInfo:
        """Replace the worker with a fresh one, once the old one has let go of the hardware."""
        for tries_left in reversed(range(_START_TRIES)):
            self.stop()
            try:
                greeting = self._fork()
                break
            except _Ended as ended:
                if ended.fault.waited:
                    self.close()
                if ended.fault.is_own_crash and tries_left and (unprofiled := self.spec.unprofiled):
                    self.spec, self._remarks = unprofiled, (_PROFILER_CRASHES,)
                elif not (ended.fault.killed and tries_left):
                    slow = ended.fault.status is Status.TIMEOUT
                    cure = "a longer --timeout gives it more time" if slow else "check its installation"
                    raise Unavailable(f"it does not start ({cure}): {ended.fault.message}") from None
        if isinstance(greeting, SweepError):
            self.close()
            raise greeting
        assert isinstance(greeting, DeviceInfo)
        if self.info and greeting.differs_from(self.info):
            raise Unavailable("its file, its library or its hardware changed during the run; start a new run")
        self.info = greeting = replace(greeting, remarks=greeting.remarks + self._remarks)
        self._history.clear()
        self._settled_bytes = None
        self._output.forget()
        return greeting

    @contextlib.contextmanager
    def acting_as(self, spec: DeviceSpec) -> Iterator[None]:
        """Fork the workers as a variant of the device, which spares importing its framework again."""
        own = self.spec, self.info
        self.stop()
        self.spec, self.info = spec, None
        try:
            yield
        finally:
            self.stop()
            self.spec, self.info = own

    def run(self, job: Job, limit: float | None = None) -> Outcome:
        return self.run_packs([[job]], limit)[0][0]

    def run_packs(self, packs: Sequence[Sequence[Job]], limit: float | None = None) -> list[list[Outcome]]:
        """The outcomes of each pack, up to the first that has a fault.

        `limit` is a time limit for a known hang, in the place of the run's.
        """
        self.start_if_stopped()
        assert self._worker is not None
        outcomes: list[list[Outcome]] = []
        with contextlib.suppress(OSError):  # a dead worker is noticed when its answer is awaited
            wire.send(self._worker, packs)
        for pack in packs:
            self._may_rest = len(packs) - len(outcomes) > _PACKS_AHEAD
            cases = [job.case for job in pack]
            answers: list[dict[str, Answer]] = [{} for _ in pack]
            try:
                self._collect(answers, limit or self._limits.for_pack(cases, self.is_warm))
            except _Ended as ended:
                if ended.fault.waited and not limit:
                    self.close()  # only ending the template also ends what the worker started
                fault = replace(ended.fault, earlier=tuple(self._history))
                return [*outcomes, [Outcome.of(*one, fault) for one in zip(pack, answers, strict=True)]]
            outcomes.append(list(map(Outcome.of, pack, answers)))
            # Remember the planned case and not its rerun, as only that has rows to blame.
            self._history.extend(job.planned for job in pack)
        return outcomes

    def ask(self, task: Callable[[Device], Any], limit: float) -> Any:
        """Runs the task in the worker, and returns its result or a Fault. Its SweepError is raised here."""
        self.start_if_stopped()
        assert self._worker is not None
        with contextlib.suppress(OSError):
            wire.send(self._worker, task)
        try:
            message = self._receive(self._worker, time.monotonic() + limit, limit)
        except _Ended as ended:
            return ended.fault
        if isinstance(message, Raised):
            self.stop()
            return Fault(**vars(message.failure))
        if message.error:
            raise message.error
        return message.result

    def start_if_stopped(self) -> None:
        if self._worker is None:
            self.start()

    def stop(self) -> int | None:
        """End the worker, if there is one, and return its exit code."""
        if self._worker is None or self._template is None:
            return None
        worker, pid, control = self._worker, self._pid, self._template.connection
        self._worker = self._pid = None
        with worker, contextlib.suppress(EOFError, OSError):
            if pid is not None:
                if not control.poll():
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)
                if control.poll(_EXIT_SECONDS):
                    return int(wire.receive(control))
        return self._kill_template()

    def stop_if_bloated(self) -> None:
        """Libraries cache something for each shape that they meet, so a worker grows without end."""
        if self._pid is None:
            return
        held = private_bytes(self._pid)
        allowed = _ACCELERATOR_BLOAT_BYTES if self.info and self.info.platform != "cpu" else _BLOAT_BYTES
        if self._settled_bytes is None:
            self._settled_bytes = held
        elif held > self._settled_bytes + allowed and time.monotonic() > self._replaceable_at:
            self.stop()

    def close(self) -> None:
        self.stop()
        self._kill_template()

    def _kill_template(self) -> int | None:
        template, self._template = self._template, None
        return template.kill() if template else None

    def _fork(self) -> Any:
        template, limit = self.launch(), self._limits.for_start
        deadline = time.monotonic() + limit
        self._worker, theirs = Pipe()
        wire.limit_stalls(self._worker)
        wire.widen(self._worker)
        wire.widen(theirs)
        with theirs, contextlib.suppress(OSError, RuntimeError):
            wire.send(self._worker, self.spec)
            send_handle(template.connection, theirs.fileno(), 0)  # only Windows needs the pid
        self._pid = self._receive(template.connection, deadline, limit)
        forked = time.monotonic()
        greeting = self._receive(self._worker, deadline, limit)
        self.seconds_to_start = time.monotonic() - forked
        self._replaceable_at = forked + _LIVES_A_START * self.seconds_to_start
        return greeting

    def _collect(self, answers: list[dict[str, Answer]], limit: float) -> None:
        assert self._worker is not None
        deadline = time.monotonic() + limit
        while (message := self._receive(self._worker, deadline, limit)) != PACK_DONE:
            if isinstance(message, Raised):
                if not message.survived:
                    self.stop()
                raise _Ended(Fault(**vars(message.failure), survived=message.survived))
            if isinstance(message, Suspected):
                self._suspicion = message.meaning
            else:
                index, some = message
                answers[index].update(decode(some))

    def _receive(self, source: Connection, deadline: float, limit: float) -> Any:
        assert self._template is not None
        # Watch the template too. It reports the worker's death even if a child keeps `source` open.
        messages, control, watch = source.fileno(), self._template.connection.fileno(), select.poll()
        for descriptor in (messages, control, self._output.reader):
            watch.register(descriptor, select.POLLIN)
        while True:
            if self._may_rest and not watch.poll(0):
                time.sleep(_REST_SECONDS)
            left = deadline - time.monotonic()
            ready = dict(watch.poll(1000 * min(max(left, 0), 3600)))
            if self._output.reader in ready:
                self._output.drain()
            if messages in ready:
                with contextlib.suppress(EOFError, OSError):
                    return wire.receive(source)
            if messages in ready or control in ready:
                raise self._crashed()
            if left <= 0:
                raise self._hung(limit)

    def _crashed(self) -> _Ended:
        assert self._template is not None
        # The connection closes just before the exit code is known, and a kill now would replace that code.
        self._template.connection.poll(_EXIT_SECONDS)
        code = self.stop() or 0
        is_explained = -code in (signal.SIGSEGV, signal.SIGBUS) or self._suspicion in (PROFILER, MISALIGNED)
        meaning = self._suspicion if is_explained else ""
        self._suspicion = ""
        message = self._with_output((f"{meaning}: " if meaning else "") + f"the worker {describe_exit(code)}")
        return _Ended(
            Fault(Status.CRASH, message, meaning or name_of_exit(code), killed=code == -signal.SIGKILL)
        )

    def _hung(self, limit: float) -> _Ended:
        self.stop()
        self._suspicion = ""
        message = self._with_output(f"no answer within {limit:g} s")
        return _Ended(Fault(Status.TIMEOUT, message, waited=limit))

    def _with_output(self, message: str) -> str:
        tail = self._output.tail()
        return f"{message}; its output ended:\n{tail}" if tail else message
