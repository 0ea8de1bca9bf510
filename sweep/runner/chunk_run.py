"""Checking one chunk on each device of a lane, from the cases to their final verdicts."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from sweep.judge.diff import compare
from sweep.judge.own_tensors import expected_of
from sweep.model.chunk_result import ChunkResult
from sweep.model.job import Answer, Computed, Job
from sweep.model.notes import Fact
from sweep.model.verdict import FAILED_AGAIN, PASSED_ONCE, Status, Verdict
from sweep.runner.check import Checked, Checker, Question, question_on
from sweep.runner.check_further import called_further
from sweep.runner.chunks import CHUNK_ELEMENTS, Chunk, Excuser
from sweep.runner.orders import DeviceStates, LaneSetup
from sweep.runner.outcome import Outcome
from sweep.runner.supervisor import Supervisor


class ChunkRun:
    def __init__(
        self, chunk: Chunk, devices: Mapping[str, Supervisor], states: DeviceStates, setup: LaneSetup
    ) -> None:
        self._chunk = chunk
        self._devices = devices
        self._states = states
        self._setup = setup
        self._result = chunk.empty_result()
        self._numbers = {case.line: number for case, number in zip(chunk.cases, chunk.numbers, strict=False)}
        # The baseline's answers, by case line and tensor. On a cluster the baseline may be in another lane.
        self._baseline: dict[tuple[str, str], Answer] = {}

    def run(self) -> ChunkResult:
        chunk, result, labels = self._chunk, self._result, list(self._devices)
        questions = [question_on(self._setup.source(case)) for case in chunk.cases]
        turns = [label for label in labels if chunk.only in (None, label)]
        for label in (turns := sorted(turns, key=lambda label: label != self._states.baseline)):
            result.rows += map(self._finished, self._check(label, questions, last_use=label == turns[-1]))
        order = {case.line: number for number, case in enumerate(chunk.cases)}
        result.rows.sort(key=lambda row: (order[row.case.line], labels.index(row.device)))
        result.answered = {label for label, device in self._devices.items() if device.has_answered}
        result.lost = {label: device.lost for label, device in self._devices.items() if device.lost}
        for label, device in self._devices.items():
            result.kills[label], device.kills = device.kills, 0
        return result

    def _check(self, label: str, questions: Sequence[Question], last_use: bool) -> list[Checked]:
        device, info = self._devices[label], self._states.infos[label]
        self._make_room_for(label)
        known = self._chunk.known(device, info, self._setup) if self._chunk.known else None
        checker = Checker(label, info, self._setup, partial(self._run_jobs, device, known))
        checked = checker.check(questions, last_use)
        if info.calls:
            checked = self._with_further_calls(checked, checker, device)
        if known:
            checked, counts = known.excused(checked)
            self._result.rule_counts += counts
        cases = groupby(checked, lambda one: id(one.asked))
        return [one for _, some in cases for one in _rechecked_alone(list(some), device, checker)]

    def _with_further_calls(
        self, checked: list[Checked], checker: Checker, device: Supervisor
    ) -> list[Checked]:
        result, further, label = [], self._chunk.further, checker.label
        # A crash would end the command there.
        if device.process.is_our_own:
            further.needs_alignment.add(label)
        for _, group in groupby(checked, lambda one: id(one.asked)):
            some = list(group)
            if all(one.verdict.status is Status.UNSUPPORTED for one in some):
                further.note_a_refusal(label)
            elif not any(one.verdict.failed for one in some):
                names = further.calls_for(some[0].verdict.case, label, checker.info)
                some, needed_alignment = called_further(some, names, checker)
                if needed_alignment:
                    further.needs_alignment.add(label)
            result += some
        return result

    def _make_room_for(self, label: str) -> None:
        """Devices take turns on hardware that cannot hold them all."""
        infos = self._states.infos
        rivals = {name: one for name, one in infos.items() if infos[label].sharers([one])}
        if any((one.max_processes or 0) < len(rivals) for one in rivals.values()):
            for other in rivals.keys() - {label}:
                self._devices[other].process.stop()

    def _run_jobs(self, device: Supervisor, known: Excuser | None, jobs: Sequence[Job]) -> list[Outcome]:
        run, kept = (known or device).run, self._setup.kept
        outcomes = kept.in_the_place_of(run, device.process.spec.label, jobs) if kept else run(jobs)
        self._result.blames += [outcome.blame for outcome in outcomes if outcome.blame]
        if sum(job.case.elements for job in jobs) > CHUNK_ELEMENTS:
            device.process.stop()  # a framework keeps the memory of a large case
        return outcomes

    def _finished(self, checked: Checked) -> Verdict:
        """The verdict with its place in the plan, and its distance from the baseline."""
        verdict, line = checked.verdict, checked.verdict.case.line
        answer, distance = checked.outcome.answers[verdict.tensor], {}
        if verdict.device == self._states.baseline:
            self._baseline[line, verdict.tensor] = answer
        else:
            distance = self._distance(checked, answer, self._baseline.get((line, verdict.tensor)))
        layers = self._chunk.layers.get(line, "")
        return verdict._replace(case_number=self._numbers.get(line), layers=layers, **distance)

    def _distance(self, checked: Checked, ours: Answer, theirs: Answer | None) -> dict[str, Any]:
        if not (isinstance(ours, Computed) and isinstance(theirs, Computed)):
            return {}
        verdict, first, second = checked.verdict, ours.values, theirs.values
        case = verdict.case
        if first.shape != second.shape:
            return {}
        if case.source.nonfinite or case.source.supplied:
            # Correct kernels may differ in which non-finite value they give.
            first, second = (np.where(np.isfinite(one), one, np.nan) for one in (first, second))
        expected = expected_of(checked.asked, verdict.tensor)
        step = expected.step if first.shape == case.result(verdict.tensor).shape else 1
        diff = compare(first, second, self._setup.tolerance, expected.dtype, step)
        return {
            "baseline": self._states.baseline,
            "baseline_n_diff": diff.n_diff,
            "baseline_n_over_tolerance": diff.n_over_tolerance,
            "baseline_max_abs_diff": diff.max_abs_diff,
        }


def _rechecked_alone(of_a_case: list[Checked], device: Supervisor, checker: Checker) -> list[Checked]:
    """A stale cache gives wrong values that `sweep case` will not show, so the verdict has to say so."""
    failures = [
        one for one in of_a_case if one.verdict.failed and not (one.verdict.unstable or one.outcome.fault)
    ]
    if not failures:
        return of_a_case
    job, reruns = failures[0].job, dict[str, str]()
    question = question_on(job, [one.verdict.tensor for one in failures if one.job is job])
    for again in device.rechecks(job):
        for one in checker.judge(question, again):
            if reruns.get(one.verdict.tensor) != PASSED_ONCE:
                reruns[one.verdict.tensor] = FAILED_AGAIN if one.verdict.failed else PASSED_ONCE
        if again.fault or PASSED_ONCE in reruns.values():
            break

    def rechecked(one: Checked) -> Checked:
        rerun = reruns.get(one.verdict.tensor, one.verdict.rerun)
        is_unstable = reruns.get(one.verdict.tensor) == PASSED_ONCE
        return (
            one.revised(Fact.PASSED_ALONE(), rerun=rerun, unstable=True)
            if is_unstable
            else one.revised(rerun=rerun)
        )

    return list(map(rechecked, of_a_case))
