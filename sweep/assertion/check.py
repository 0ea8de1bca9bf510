"""Carrying out the assertion on the kernel as the test has set it up.

Workers are forks of the calling process, so they have all its state. Where a fork cannot work, fresh workers
meet any crash first, and then the calling process runs the same cases itself.
"""

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from types import FrameType
from typing import Any

from sweep.assertion import caller
from sweep.assertion.arguments import Arguments, sort_keywords
from sweep.assertion.kept import KeptRun, failing_lines
from sweep.assertion.message import failure_here, failure_text, replay_command, what_went_unchecked
from sweep.assertion.transport import FILE, handed_over, withdraw
from sweep.cases.config import Source
from sweep.devices.host import LANE
from sweep.devices.isa import ISA
from sweep.devices.kernel_file import NUMPY
from sweep.devices.spec import DeviceSpec, parse_devices
from sweep.known.matching import Matcher
from sweep.model.errors import BadInput, IncompleteRun, SweepError
from sweep.model.files import expanded
from sweep.model.notes import Fact
from sweep.model.verdict import Status
from sweep.runner.orders import TimeLimits
from sweep.runner.process import DeviceProcess
from sweep.runner.snapshot import snapshot
from sweep.runs.execution import Finished, execute
from sweep.runs.request import Request, lane_setup, make_request, source_of
from sweep.store.folder import RunFolder
from sweep.store.writer import check_destination
from sweep.triage.explain import first_finding
from sweep.triage.inquiry import Evidence
from sweep.triage.probe import Prober

# For shrinking the failure and finding its rule. `sweep explain` takes longer, and does better.
_SECONDS_TO_EXPLAIN = 1.5
# A fork that is silent for so long may be waiting for a thread that it lacks.
_SECONDS_IN_A_DOUBTFUL_FORK = 3
# These need a process that has not yet imported the kernel's libraries.
_FRESH_ONLY = {"isa", "ray"}
_JUDGING = ("atol", "rtol", "strict", "repeat", "fail_fast")
_SET_IT_UP_INSIDE = (
    "set up what the kernel needs inside the function that you give, or as its module is imported"
)


def why_it_fails(config: Any, keywords: Mapping[str, Any], progress: bool, frame: FrameType) -> str:
    """The reason is empty if it passes. `frame` is that of the call."""
    if LANE in os.environ:
        raise BadInput("assert_correct ran as a worker imported its module; call it inside a function")
    arguments, source = sort_keywords(keywords), source_of(config)
    named = [getattr(one, "__qualname__", "") for one in arguments.members.values()]
    kept = KeptRun.of(frame, (_text_of(source), named, arguments.device_options, arguments.run_options))
    if out := arguments.run_options.get("out"):
        kept = KeptRun(expanded(out), is_the_users=True)
        check_destination(RunFolder(kept.path), resume=False)
    with (
        tempfile.TemporaryDirectory(prefix="sweep-") as scratch,
        handed_over(arguments.members, frame.f_globals, Path(scratch, "device")) as unsendable,
    ):
        assertion = _Assertion(arguments, source, kept, Path(scratch), unsendable, progress)
        try:
            problem = assertion.in_forks()
            return assertion.afresh_and_here() if problem is None else problem
        except IncompleteRun as error:
            return f"It could not be checked: {error}"
        except KeyboardInterrupt as error:
            error.__notes__ = []  # the folder is about to go
            raise


def _text_of(source: str | Source | None) -> object:
    """Failures are forgotten when the config is edited, as it may no longer hold their cases."""
    if isinstance(source, str) and (path := expanded(source)).is_file():
        return path.stat().st_mtime
    return source.text if isinstance(source, Source) else source


@dataclass(frozen=True)
class _Assertion:
    arguments: Arguments
    source: str | Source | None
    kept: KeptRun
    scratch: Path
    # Why the functions cannot be sent to a fresh process, if they cannot.
    unsendable: str
    progress: bool

    def in_forks(self) -> str | None:
        """The problem, or None if a fork cannot tell."""
        options = {**self.arguments.device_options, **self.arguments.run_options}
        if caller.cannot_be_forked() or options.keys() & _FRESH_ONLY:
            return None
        with snapshot() as origin:
            spec = replace(self._spec(), origin=origin)
            is_doubtful = caller.has_threads_that_a_fork_lacks()
            with caller.noting_our_threads():
                if not is_doubtful:
                    return self._verdict(*self._run(spec))
                with suppress(IncompleteRun):
                    request, finished = self._run(spec, timeout=_SECONDS_IN_A_DOUBTFUL_FORK)
                    if not _has_failed_with(finished, Status.ERROR, Status.TIMEOUT):
                        judging = replace(finished.manifest.judging, timeout=options.get("timeout"))
                        manifest = replace(finished.manifest, judging=judging)
                        return self._verdict(request, replace(finished, manifest=manifest))
        return None

    def afresh_and_here(self) -> str:
        if self.unsendable:
            raise BadInput(
                f"this process cannot be forked for the check, and {self.unsendable}; create that object "
                "inside the function, or define both at the top level of a module"
            )
        request, fresh = self._run(self._spec())
        if not fresh.has_a_verdict or _has_failed_with(fresh, Status.ERROR, Status.CRASH, Status.TIMEOUT):
            cause = "This process cannot be forked, so the kernel ran in a fresh one"
            return f"{self._verdict(request, fresh)}\n{cause}; {_SET_IT_UP_INSIDE}."
        failing = failing_lines(fresh.folder)
        here = self._run_here(failing or _safe_lines(request, fresh), guard="auto" if failing else "off")
        if fresh.failed and not here.failed:
            raise BadInput(
                "this process cannot be forked for the check, and a fresh one does not compute what this one "
                f"does; {_SET_IT_UP_INSIDE}"
            )
        if here.failed and not fresh.failed:
            withdraw(self._device_folder)
            self.kept.replace_with(here, self._device_folder)
            return failure_here(here)
        return (
            self._verdict(request, fresh)
            if fresh.failed or here.has_a_verdict
            else self._verdict(request, here)
        )

    @property
    def _device_folder(self) -> Path:
        return self.scratch / "device"

    def _spec(self, **instead: str) -> DeviceSpec:
        options = {**self.arguments.device_options, "name": FILE}
        if self.arguments.members.get("ARRAYS") != NUMPY:
            options = {**caller.switches(), **options, **instead}
        items = (f",{name}={value}" for name, value in options.items())
        (spec,) = parse_devices([f"{self._device_folder / FILE}{''.join(items)}"])
        return spec

    def _request(self, spec: DeviceSpec, options: Mapping[str, Any], only: Sequence[str]) -> Request:
        own = {"out": tempfile.mkdtemp(dir=self.scratch), "devices": [spec.argument]}
        return make_request(self.source, {**options, **own}, only, [spec], self.progress)

    def _run(self, spec: DeviceSpec, **defaults: Any) -> tuple[Request, Finished]:
        """Last time's failures first, and then the config."""
        given = self.arguments.run_options
        defaults |= {"fail_fast": True, "supported": "sample" in given, "no_csv": "out" not in given}
        if only := self.kept.failing_lines():
            request = self._request(spec, defaults | given, only)
            if (finished := execute(request, self.progress)).failed:
                return request, finished
        request = self._request(spec, defaults | given, ())
        return request, execute(request, self.progress)

    def _run_here(self, lines: Sequence[str], guard: str) -> Finished:
        judging = {name: value for name, value in self.arguments.run_options.items() if name in _JUDGING}
        options = {"fail_fast": True, "no_csv": True, "no_known": True, **judging}
        request = self._request(self._spec(guard=guard, isa=ISA.default), options, lines)
        with caller.left_as_it_was():
            return execute(replace(request, in_process=True), self.progress)

    def _verdict(self, request: Request, finished: Finished) -> str:
        if not finished.failed:
            problem = what_went_unchecked(finished, self.arguments.functions)
            if self.kept.is_the_users:
                self.kept.replace_with(finished, self._device_folder)
            elif not problem:
                self.kept.remove()
            return problem
        (spec,) = request.devices
        with _process_of(spec) as process, _process_of(replace(spec, origin=None)) as fresh:
            needs_proof = spec.origin is not None and not self.unsendable
            if needs_proof:
                fresh.launch()  # it imports torch in the meantime
            finding, evidence = first_finding(finished.folder, process, _SECONDS_TO_EXPLAIN)
            process.close()
            can_be_replayed = _shows_in(fresh, evidence, request) if needs_proof else not self.unsendable
        if not can_be_replayed:
            withdraw(self._device_folder)
        manifest = self.kept.replace_with(finished, self._device_folder)
        replay = replay_command(finding, evidence, manifest, self.kept.path) if can_be_replayed else None
        return failure_text(finished, finding, evidence, replay, request.is_a_part)


@contextmanager
def _process_of(spec: DeviceSpec) -> Iterator[DeviceProcess]:
    with closing(DeviceProcess(spec, TimeLimits(), {**os.environ, LANE: "0"}, echo=False)) as process:
        yield process


def _has_failed_with(finished: Finished, *statuses: Status) -> bool:
    return any(row["failed"] and row["status"] in statuses for row in finished.rows("failed", "status"))


def _safe_lines(request: Request, finished: Finished) -> list[str]:
    """The run's cases, without those that a known bug touched or could make a danger to this process."""
    harmful = Matcher(
        [rule for rule in request.rules if rule.alone],
        request.devices,
        {FILE: finished.manifest.device(FILE)},
    )
    rows = finished.rows("case", "known", "message")
    cases = list(request.plan)
    unsafe = {row["case"] for row in rows if row["known"] or row["message"] == Fact.NEEDS_ALIGNMENT.value}
    unsafe |= {line for line, _ in harmful.expectations(cases)}
    return [case.line for case in cases if case.line not in unsafe]


def _shows_in(fresh: DeviceProcess, evidence: Evidence, request: Request) -> bool:
    """Whether the stored functions fail as the test's own do, without what the test has set up."""
    try:
        prober = Prober(fresh, fresh.start(), lane_setup([fresh.spec], request.settings))
        prober.patience = evidence.seconds
        return evidence.trial.run(prober).verdict.status is evidence.trial.signature.status
    except SweepError:
        return False
