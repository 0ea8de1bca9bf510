"""Running and marking the cases that a rule expects to fail on one device."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from sweep.devices.spec import DeviceSpec, parse_devices
from sweep.judge.diff import digest
from sweep.known.corrected import Corrected
from sweep.known.rules import Expectations, KnownRule
from sweep.model.case import Case
from sweep.model.errors import SweepError
from sweep.model.job import Computed, DeviceInfo, Job
from sweep.model.notes import Fact
from sweep.model.row import RuleCounts, Status
from sweep.runner.blame import Outcome
from sweep.runner.check import Checker, Sighting, question_on
from sweep.runner.orders import LaneSetup
from sweep.runner.supervisor import Supervisor

# A bug that shows only sometimes could pass a few calls by luck.
_PASSES_FOR_A_CURE = 32
# The variants of devices that have started in this lane.
_started: set[str] = set()


class KnownFailures:
    def __init__(
        self,
        expectations: Expectations,
        only_named: Callable[[Sequence[Case]], Expectations] | None,
        device: Supervisor,
        info: DeviceInfo,
        setup: LaneSetup,
    ) -> None:
        self._expectations, self._only_named = expectations, only_named
        self._device = device
        self._spec = device.process.spec
        self._checker = Checker(self._spec.label, info, replace(setup, repeat=1), device.run)
        # By the variant of the device, the job's identity and the number of calls. Sightings keep their job.
        self._tried: dict[tuple[str, int, int], list[Sighting]] = {}

    def run(self, jobs: Sequence[Job]) -> list[Outcome]:
        """As `Supervisor.run`, but a case that may corrupt its process gets one of its own."""
        alone = [self._runs_alone(job.planned) for job in jobs]
        together = [job for job, own in zip(jobs, alone, strict=True) if not own]
        others = iter(self._device.run(together, self._may_fault))
        outcomes = []
        for job, own in zip(jobs, alone, strict=True):
            if (outcome := self._run_alone(job) if own else next(others, None)) is None:
                break
            outcomes.append(outcome)
        return outcomes

    def mark(self, sightings: Sequence[Sighting]) -> RuleCounts:
        cases: set[tuple[int, str, Case]] = set()
        for sighting in sightings:
            row, rules = sighting.row, self._rules(sighting.row.case)
            for number, rule in rules.items():
                if rule.concerns(row) and row.status is not Status.UNSUPPORTED:
                    cases.add((number, "covered", row.case))
                    if row.failed:
                        cases.add((number, "failed", row.case))
            if row.failed and (excuse := self._excuse(sighting, rules)) is not None:
                cases.add((excuse, "known", row.case))
                row.failed, row.known = False, True
                row.notes.insert(0, Fact.KNOWN(rule=str(rules[excuse])))
        self._name_bugs([one for one in sightings if one.row.failed])
        return RuleCounts((number, self._spec.label, kind) for number, kind, _ in cases)

    def _name_bugs(self, failures: Sequence[Sighting]) -> None:
        found = self._only_named([one.row.case for one in failures]) if self._only_named and failures else {}
        for failure in failures:
            row, rules = failure.row, found.get((failure.row.case.line, self._spec.label), {})
            if (number := self._excuse(failure, rules)) is not None:
                row.library_bug = str(rules[number])
                row.notes.append(Fact.LIBRARY_BUG(rule=row.library_bug))

    def _rules(self, case: Case) -> dict[int, KnownRule]:
        return self._expectations.get((case.line, self._spec.label), {})

    def _may_fault(self, job: Job) -> bool:
        return any(rule.covers_faults for rule in self._rules(job.planned).values())

    def _runs_alone(self, case: Case) -> bool:
        return any(rule.alone for rule in self._rules(case).values())

    def _run_alone(self, job: Job) -> Outcome | None:
        limits = [rule.timeout for rule in self._rules(job.planned).values() if rule.timeout]
        outcome = self._device.run_apart(job, min(limits, default=None))
        # A rule's short time limit or a kill from outside must not fail the run, so try once more.
        if outcome and outcome.fault and (outcome.fault.waited or outcome.fault.killed):
            seen = self._checker.judge(question_on(job), outcome)
            if any(one.row.failed and self._excuse(one, self._rules(job.planned)) is None for one in seen):
                return self._device.run_apart(job)
        return outcome

    def _excuse(self, failure: Sighting, rules: Mapping[int, KnownRule]) -> int | None:
        """The number of the first rule that describes this failure."""
        for number, rule in rules.items():
            if rule.unless_strict and self._checker.setup.strict:
                continue
            if rule.describes(failure.row) and self._is_cured(failure, rule) and self._is_same(failure, rule):
                return number
        return None

    def _is_cured(self, failure: Sighting, rule: KnownRule) -> bool:
        spec = self._spec
        cures: list[DeviceSpec] = [Corrected(**vars(spec))] if rule.in_library and spec.runs_own_code else []
        cures += [spec.with_option(rule.cured_by)] if rule.cured_by else []
        if not all(self._always_passes(cure, failure) for cure in cures):
            return False
        # A fresh process alone would cure a stale cache, so the uncured device must fail in one too.
        needs_control = (
            cures and spec.runs_own_code and not (rule.alone or self._runs_alone(failure.row.case))
        )
        return not needs_control or any(one.row.failed for one in self._calls(spec, failure))

    def _always_passes(self, variant: DeviceSpec, failure: Sighting) -> bool:
        if not self._starts(variant):
            return False
        return all(one.passed for one in self._calls(variant, failure)) and not self._device.lost

    def _starts(self, variant: DeviceSpec) -> bool:
        """A cure may be absent here, as FBGEMM is on Arm. That must not cost the device itself."""
        if repr(variant) not in _started:
            try:
                with self._device.process.acting_as(variant):
                    self._device.process.start()
            except SweepError:
                return False
            _started.add(repr(variant))
        return True

    def _is_same(self, failure: Sighting, rule: KnownRule) -> bool:
        if not rule.same_as:
            return True
        other = replace(parse_devices([rule.same_as])[0], label=self._spec.label, python=self._spec.python)
        seen = self._check_as(other, failure.asked, failure.row.tensor, 1)
        return _status_and_bits(failure) in map(_status_and_bits, seen)

    def _calls(self, variant: DeviceSpec, failure: Sighting) -> Iterator[Sighting]:
        """The failing tensor many times, also on the rerun's operands if those convicted it.

        One call comes first and by itself, as most failures show at once and a hang is slow.
        """
        for calls in (1, _PASSES_FOR_A_CURE - 1):
            for job in {id(one): one for one in (failure.job, failure.asked)}.values():
                yield from self._check_as(variant, job, failure.row.tensor, calls)

    def _check_as(self, variant: DeviceSpec, job: Job, tensor: str, calls: int) -> list[Sighting]:
        key = repr(variant), id(job), calls
        if key not in self._tried:
            with self._device.process.acting_as(variant):
                seen = self._checker.check([question_on(job)] * calls)
            self._tried[key] = [one for some in seen for one in some]
        return [one for one in self._tried[key] if one.row.tensor == tensor]


def _status_and_bits(sighting: Sighting) -> tuple[Status, str]:
    answer = sighting.answer
    return sighting.row.status, digest(answer.values) if isinstance(answer, Computed) else ""
