"""Running and marking the cases that a rule expects to fail on one device."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from sweep.devices.spec import DeviceSpec, parse_devices
from sweep.judge.diff import digest
from sweep.known.corrected import Corrected
from sweep.known.rules import Expectations
from sweep.model.case import Case
from sweep.model.errors import SweepError
from sweep.model.job import Computed, DeviceInfo, Job
from sweep.model.known_rule import KnownRule
from sweep.model.notes import Fact
from sweep.model.verdict import RuleCounts, Status
from sweep.runner.check import Checked, Checker, question_on
from sweep.runner.orders import LaneSetup
from sweep.runner.outcome import Outcome
from sweep.runner.supervisor import Supervisor

# A bug that shows only sometimes could pass a few calls by luck.
_PASSES_FOR_A_CURE = 32
# The variants of devices that have started in this lane.
_started: set[str] = set()


class KnownFailures:
    def __init__(
        self,
        rules_of: Callable[[Case, str], dict[int, KnownRule]],
        only_named: Callable[[Sequence[Case]], Expectations] | None,
        device: Supervisor,
        info: DeviceInfo,
        setup: LaneSetup,
    ) -> None:
        self._rules_of, self._only_named = rules_of, only_named
        self._device = device
        self._spec = device.process.spec
        self._checker = Checker(self._spec.label, info, replace(setup, repeat=1), device.run)
        # By the variant of the device, the job's identity and the number of calls. Results keep their job.
        self._tried: dict[tuple[str, int, int], list[Checked]] = {}

    def run(self, jobs: Sequence[Job]) -> list[Outcome]:
        """It works as `Supervisor.run` does, but a case that may corrupt its process gets one of its own."""
        alone = [self._runs_alone(job) for job in jobs]
        together = [job for job, own in zip(jobs, alone, strict=True) if not own]
        others = iter(self._device.run(together, self._may_fault))
        outcomes = []
        for job, own in zip(jobs, alone, strict=True):
            if (outcome := self._run_alone(job) if own else next(others, None)) is None:
                break
            outcomes.append(outcome)
        return outcomes

    def excused(self, checked: Sequence[Checked]) -> tuple[list[Checked], RuleCounts]:
        """The same tensors, with the failures that a rule describes as known, and what each rule met."""
        met: set[tuple[int, str, Case]] = set()
        result = []
        for one in checked:
            verdict, rules = one.verdict, self._rules(one.job)
            for number, rule in rules.items():
                if rule.concerns(verdict) and verdict.status is not Status.UNSUPPORTED:
                    met.add((number, "covered", verdict.case))
                    if verdict.failed:
                        met.add((number, "failed", verdict.case))
            if not verdict.failed:
                result.append(one)
            elif (excuse := self._excuse(one, rules)) is None:
                result.append(self._naming_its_bug(one))
            else:
                met.add((excuse, "known", verdict.case))
                notes = (Fact.KNOWN(rule=str(rules[excuse])), *verdict.notes)
                result.append(one.revised(failed=False, known=True, notes=notes))
        return result, RuleCounts((number, self._spec.label, kind) for number, kind, _ in met)

    def _naming_its_bug(self, failure: Checked) -> Checked:
        found = self._only_named(_cases_of(failure.job)) if self._only_named else {}
        label = self._spec.label
        rules = {n: rule for (_, own), some in found.items() if own == label for n, rule in some.items()}
        if (number := self._excuse(failure, rules)) is None:
            return failure
        return failure.revised(Fact.LIBRARY_BUG(rule=str(rules[number])), library_bug=str(rules[number]))

    def _rules(self, job: Job) -> dict[int, KnownRule]:
        return {
            n: rule for case in _cases_of(job) for n, rule in self._rules_of(case, self._spec.label).items()
        }

    def _may_fault(self, job: Job) -> bool:
        return any(rule.covers_faults for rule in self._rules(job).values())

    def _runs_alone(self, job: Job) -> bool:
        return any(rule.alone for rule in self._rules(job).values())

    def _run_alone(self, job: Job) -> Outcome | None:
        limits = [rule.timeout for rule in self._rules(job).values() if rule.timeout]
        outcome = self._device.run_apart(job, min(limits, default=None))
        # A rule's short time limit or a kill from outside must not fail the run, so try once more.
        if outcome and outcome.fault and (outcome.fault.waited or outcome.fault.killed):
            seen = self._checker.judge(question_on(job), outcome)
            if any(one.verdict.failed and self._excuse(one, self._rules(job)) is None for one in seen):
                return self._device.run_apart(job)
        return outcome

    def _excuse(self, failure: Checked, rules: Mapping[int, KnownRule]) -> int | None:
        """The number of the first rule that describes this failure."""
        for number, rule in rules.items():
            if rule.unless_strict and self._checker.setup.strict:
                continue
            if (
                rule.describes(failure.verdict)
                and self._is_cured(failure, rule)
                and self._is_same(failure, rule)
            ):
                return number
        return None

    def _is_cured(self, failure: Checked, rule: KnownRule) -> bool:
        spec = self._spec
        cures: list[DeviceSpec] = [Corrected(**vars(spec))] if rule.in_library and spec.runs_own_code else []
        if rule.cured_by:
            cures.append(spec.with_option(rule.cured_by))
        if not all(self._always_passes(cure, failure) for cure in cures):
            return False
        # A fresh process alone would cure a stale cache, so the uncured device must fail in one too.
        needs_control = cures and spec.runs_own_code and not (rule.alone or self._runs_alone(failure.job))
        return not needs_control or any(one.verdict.failed for one in self._calls(spec, failure))

    def _always_passes(self, variant: DeviceSpec, failure: Checked) -> bool:
        if not self._starts(variant):
            return False
        return all(one.verdict.passed for one in self._calls(variant, failure)) and not self._device.lost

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

    def _is_same(self, failure: Checked, rule: KnownRule) -> bool:
        if not rule.same_as:
            return True
        other = replace(parse_devices([rule.same_as])[0], label=self._spec.label, python=self._spec.python)
        seen = self._check_as(other, failure.asked, failure.verdict.tensor, 1)
        return _status_and_bits(failure) in map(_status_and_bits, seen)

    def _calls(self, variant: DeviceSpec, failure: Checked) -> Iterator[Checked]:
        """The failing tensor many times, also on the rerun's operands if those convicted it.

        One call comes first and by itself, as most failures show at once and a hang is slow.
        """
        for calls in (1, _PASSES_FOR_A_CURE - 1):
            for job in {id(one): one for one in (failure.job, failure.asked)}.values():
                yield from self._check_as(variant, job, failure.verdict.tensor, calls)

    def _check_as(self, variant: DeviceSpec, job: Job, tensor: str, calls: int) -> list[Checked]:
        key = repr(variant), id(job), calls
        if key not in self._tried:
            with self._device.process.acting_as(variant):
                self._tried[key] = self._checker.check([question_on(job)] * calls)
        return [one for one in self._tried[key] if one.verdict.tensor == tensor]


def _cases_of(job: Job) -> list[Case]:
    """A further call may ask for other gradients than the planned case does, and so meet other rules."""
    return [job.planned, job.case] if job.call and job.case != job.planned else [job.planned]


def _status_and_bits(checked: Checked) -> tuple[Status, str]:
    answer = checked.answer
    return checked.verdict.status, digest(answer.values) if isinstance(answer, Computed) else ""
