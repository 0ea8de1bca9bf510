"""Running and marking the cases that a rule expects to fail."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from sweep.devices.spec import DeviceSpec, parse_devices
from sweep.judge.operands import make_job
from sweep.model.case import Case
from sweep.model.job import Job
from sweep.model.known import Expectations, KnownRule, RuleCounts
from sweep.model.row import Row
from sweep.model.status import Status
from sweep.runner.blame import Outcome
from sweep.runner.supervisor import Supervisor

# One pass could be the luck of a bug that shows only sometimes.
_PASSES_FOR_A_CURE = 32

# The rows of a job on the device with that label.
Judge = Callable[[str, Job, Outcome], list[Row]]


class KnownFailures:
    def __init__(self, expectations: Expectations, devices: Mapping[str, Supervisor], judge: Judge) -> None:
        self._expectations = expectations
        self._devices = devices
        self._judge = judge
        self._elsewhere: dict[tuple[str, Case], list[Row]] = {}

    def run(self, label: str, jobs: Sequence[Job]) -> list[Outcome]:
        """As `Supervisor.run`, but a case that may corrupt its process gets one of its own."""
        alone = [any(rule.alone for rule in self._rules(label, job.planned).values()) for job in jobs]
        together = [job for job, own in zip(jobs, alone, strict=True) if not own]
        others = iter(self._devices[label].run(together, lambda job: bool(self._rules(label, job.planned))))
        outcomes = []
        for job, own in zip(jobs, alone, strict=True):
            if (outcome := self._run_alone(label, job) if own else next(others, None)) is None:
                break
            outcomes.append(outcome)
        return outcomes

    def excuse(self, row: Row) -> int | None:
        """The number of the first rule by which this failure is known."""
        for number, rule in self._rules(row.device, row.case).items():
            if rule.describes(row) and self._is_cured(row, rule) and self._is_the_same(row, rule):
                return number
        return None

    def mark(self, rows: Sequence[Row]) -> RuleCounts:
        cases: set[tuple[int, str, str, Case]] = set()
        for row in rows if self._expectations else ():
            rules = self._rules(row.device, row.case)
            for number, rule in rules.items():
                if rule.concerns(row) and row.status is not Status.UNSUPPORTED:
                    cases.add((number, row.device, "covered", row.case))
                    if row.failed:
                        cases.add((number, row.device, "failed", row.case))
            if row.failed and (excuse := self.excuse(row)) is not None:
                cases.add((excuse, row.device, "known", row.case))
                row.failed, row.known = False, True
                row.message = f"known: {rules[excuse]}; {row.message}"
        return RuleCounts(key[:3] for key in cases)

    def _rules(self, label: str, case: Case) -> dict[int, KnownRule]:
        return self._expectations.get((case.line, label), {})

    def _run_alone(self, label: str, job: Job) -> Outcome | None:
        limits = [rule.timeout for rule in self._rules(label, job.planned).values() if rule.timeout]
        device = self._devices[label]
        outcome = device.run_apart(job, min(limits, default=None))
        if outcome and outcome.fault:
            failures = [row for row in self._judge(label, job, outcome) if row.failed]
            for row in failures:
                row.case = job.planned
            if any(self.excuse(row) is None for row in failures):
                # No rule's short time limit may fail the run, nor a kill from outside.
                outcome = device.run_apart(job) if outcome.fault.waited or outcome.fault.killed else outcome
        return outcome

    def _is_cured(self, row: Row, rule: KnownRule) -> bool:
        if not rule.cured_by:
            return True
        cured = self._devices[row.device].process.spec.with_option(rule.cured_by)
        rows = self._rows_on(cured, row.case, _PASSES_FOR_A_CURE)
        return any(one.status is not Status.UNSUPPORTED for one in rows) and not any(
            one.failed for one in rows
        )

    def _is_the_same(self, row: Row, rule: KnownRule) -> bool:
        if not rule.same_as:
            return True
        own = self._devices[row.device].process.spec
        other = replace(parse_devices([rule.same_as])[0], label=own.label, python=own.python)
        failure = row.tensor, row.status, row.digest
        return any(
            (one.tensor, one.status, one.digest) == failure for one in self._rows_on(other, row.case, 1)
        )

    def _rows_on(self, stand_in: DeviceSpec, case: Case, repeats: int) -> list[Row]:
        """Of a variant of the device, which shows whose bug it is."""
        key, device = (repr(stand_in), case), self._devices[stand_in.label]
        if key not in self._elsewhere:
            job = make_job(case)
            with device.process.acting_as(stand_in):
                outcomes = device.run([job] * repeats)
            self._elsewhere[key] = [row for one in outcomes for row in self._judge(stand_in.label, job, one)]
        return self._elsewhere[key]
