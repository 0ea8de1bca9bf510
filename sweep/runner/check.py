"""Checking one chunk: operands and reference are made once, and serve every device."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from sweep.judge.diff import Tolerance, compare
from sweep.judge.dtypes import FORMATS
from sweep.judge.operands import make_job
from sweep.judge.reference import Expected
from sweep.judge.rerun import Rerun
from sweep.judge.symptom import diagnose
from sweep.judge.verdict import fails, judge
from sweep.model.job import Answer, Computed, Job
from sweep.model.keys import OWN_DATA
from sweep.model.row import Row
from sweep.model.status import ALWAYS_FAILING, Status
from sweep.model.text import printable, shorten
from sweep.runner.blame import Outcome
from sweep.runner.chunks import CHUNK_ELEMENTS, Chunk, ChunkResult
from sweep.runner.cutting import batches
from sweep.runner.known import KnownFailures
from sweep.runner.orders import LaneSetup, Standing
from sweep.runner.supervisor import Supervisor

_LONGEST_MESSAGE = 2500
_REPEATS_DIFFER = "repeats differed, and this is the worst"


class ChunkCheck:
    def __init__(
        self, chunk: Chunk, devices: Mapping[str, Supervisor], standing: Standing, setup: LaneSetup
    ) -> None:
        self._cases = chunk.cases
        self._numbers = {case.line: number for case, number in zip(chunk.cases, chunk.numbers, strict=False)}
        self._devices = devices
        # On a cluster the baseline may be in another lane.
        self._turns = sorted(devices, key=lambda label: label != standing.baseline)
        self._standing = standing
        self._setup = setup
        self._known = KnownFailures(chunk.known, devices, self._judge_afresh)
        self._result = ChunkResult.of(chunk)

    def run(self) -> ChunkResult:
        self._check_own_operands()
        self._settle_doubts()
        result, labels = self._result, list(self._devices)
        result.rule_counts = self._known.mark(result.rows)
        order = {case.line: number for number, case in enumerate(self._cases)}
        result.rows.sort(key=lambda row: (order[row.case.line], labels.index(row.device)))
        for row in result.rows:
            row.case_number = self._numbers.get(row.case.line)
            row.message = row.message and shorten(printable(row.message), _LONGEST_MESSAGE)
        result.answered = {label for label, device in self._devices.items() if device.has_answered}
        result.lost = {label: device.lost for label, device in self._devices.items() if device.lost}
        for label, device in self._devices.items():
            result.kills[label], device.kills = device.kills, 0
        return result

    def _check_own_operands(self) -> None:
        jobs = [make_job(case) for case in self._cases]
        references = [_reference(job) for job in jobs]
        baseline: list[Outcome] = []
        for label in self._turns:
            outcomes = self._check_device(label, jobs, references, baseline)
            baseline = outcomes if label == self._standing.baseline else baseline

    def _check_device(
        self, label: str, jobs: list[Job], references: list[dict[str, Expected]], baseline: list[Outcome]
    ) -> list[Outcome]:
        outcomes = self._run_jobs(label, jobs)
        last_use = label == self._turns[-1] and self._setup.repeat == 1

        def rows_of(number: int, outcome: Outcome) -> list[Row]:
            rows = [self._row(label, outcome, expected) for expected in references[number].values()]
            for row in rows if number < len(baseline) else ():
                self._compare(row, outcome.answers[row.tensor], baseline[number].answers[row.tensor])
            for expected in references[number].values() if last_use else ():
                expected.release()
            return rows

        judged = [rows_of(number, outcome) for number, outcome in enumerate(outcomes)]
        # A case that broke its process has had its reruns.
        sound = [number for number, outcome in enumerate(outcomes) if not outcome.fault]
        for _ in range(self._setup.repeat - 1):
            again = dict(zip(sound, self._run_jobs(label, [jobs[number] for number in sound]), strict=False))
            for number, outcome in again.items():
                pairs = zip(judged[number], rows_of(number, outcome), strict=True)
                judged[number] = [_worse(kept, new) for kept, new in pairs]
            sound = [number for number, outcome in again.items() if not outcome.fault]
        for number in sound:
            failures = [row for row in judged[number] if row.failed and not row.unstable]
            self._recheck([row for row in failures if self._known.excuse(row) is None], references[number])
        self._result.rows += [row for rows in judged for row in rows]
        return outcomes

    def _judge_afresh(self, label: str, job: Job, outcome: Outcome) -> list[Row]:
        return [self._row(label, outcome, expected) for expected in _reference(job).values()]

    def _run_jobs(self, label: str, jobs: Sequence[Job]) -> list[Outcome]:
        if not jobs:
            return []
        infos = self._standing.infos
        for other, info in infos.items():
            if other != label and info.max_processes and info.platform == infos[label].platform:
                self._devices[other].process.stop()  # devices that share scarce hardware take turns
        outcomes = self._known.run(label, jobs)
        self._result.blames += [blame for outcome in outcomes for blame in outcome.blames]
        if sum(job.case.elements for job in jobs) > CHUNK_ELEMENTS:
            self._devices[label].process.stop()  # a framework keeps the memory of a large case
        return outcomes

    def _row(self, label: str, outcome: Outcome, expected: Expected) -> Row:
        case, info, answer = expected.job.case, self._standing.infos[label], outcome.answers[expected.tensor]
        verdict = judge(answer, expected, self._setup.tolerance)
        failed = fails(verdict.status, case.dtype, info, self._setup.strict)
        row = Row(case, label, info.platform, expected.tensor, verdict.status, failed, verdict.message)
        vars(row).update(verdict.figures)
        if isinstance(output := outcome.answers["output"], Computed):
            row.kernel = output.kernel
        row.note(outcome.note)
        # A fault in backward leaves the output beyond question.
        row.unstable = outcome.unstable and not (outcome.fault and isinstance(answer, Computed))
        row.weak = bool(verdict.doubt)
        row.note(verdict.doubt)
        if self._setup.verbose and row.failed:
            row.message += _symptom(answer, expected, self._setup.tolerance)
        return row

    def _compare(self, row: Row, ours: Answer, theirs: Answer) -> None:
        if (
            isinstance(ours, Computed)
            and isinstance(theirs, Computed)
            and ours.values.shape == theirs.values.shape
        ):
            values = [ours.values, theirs.values]
            if row.case.fill in ("nonfinite", OWN_DATA):  # any kind of non-finite value will do there
                values = [np.where(np.isfinite(one), one, np.nan) for one in values]
            diff = compare(values[0], values[1], self._setup.tolerance, FORMATS[row.case.dtype])
            row.baseline = self._standing.baseline
            row.baseline_n_diff = diff.n_diff
            row.baseline_n_over_tolerance = diff.n_over_tolerance
            row.baseline_max_abs_diff = diff.max_abs_diff

    def _recheck(self, failures: list[Row], reference: Mapping[str, Expected]) -> None:
        """A stale cache gives wrong values that `sweep case` will not show, so the row has to say so."""
        again = self._devices[failures[0].device].recheck(reference["output"].job) if failures else None
        if again is None or again.fault:
            return
        for row in failures:
            status = judge(again.answers[row.tensor], reference[row.tensor], self._setup.tolerance).status
            if not fails(status, row.case.dtype, self._standing.infos[row.device], self._setup.strict):
                row.unstable = True
                row.note("only sometimes or in company: it passed when rerun alone in a fresh process")

    def _settle_doubts(self) -> None:
        """A rerun on integers may convict, never acquit."""
        reruns: dict[Rerun, list[Row]] = defaultdict(list)
        for row in self._result.rows:
            if row.weak and (rerun := Rerun.of(row.case, row.tensor)):
                reruns[rerun].append(row)
        for batch in batches(reruns, len(self._cases), lambda rerun: rerun.case):
            self._rerun([(rerun.job(), reruns[rerun]) for rerun in batch])

    def _rerun(self, batch: list[tuple[Job, list[Row]]]) -> None:
        work = [(job, _reference(job), rows) for job, rows in batch]
        for label in self._devices:
            needed = [item for item in work if any(row.device == label for row in item[2])]
            outcomes = self._run_jobs(label, [job for job, _, _ in needed])
            for (_, reference, rows), outcome in zip(needed, outcomes, strict=False):
                for row in rows:
                    if row.device == label:
                        self._reconsider(row, outcome.answers[row.tensor], reference[row.tensor])

    def _reconsider(self, row: Row, answer: Answer, expected: Expected) -> None:
        verdict = judge(answer, expected, self._setup.tolerance)
        rerun = "a rerun on other integers" if row.case.fill == "integers" else "a rerun on integers"
        if verdict.status in ALWAYS_FAILING:
            row.status, row.failed, row.weak = verdict.status, True, False
            row.message = f"in {rerun}, {verdict.message}; before that, {row.message}"
            row.message += _symptom(answer, expected, self._setup.tolerance) if self._setup.verbose else ""
        elif isinstance(answer, Computed):
            row.note(f"{rerun} found no bug")


def _symptom(answer: Answer, expected: Expected, tolerance: Tolerance) -> str:
    symptom = isinstance(answer, Computed) and diagnose(answer.values, expected, tolerance)
    return f"\nsymptom: {symptom}\n{symptom.picture}" if symptom else ""


def _worse(kept: Row, new: Row) -> Row:
    """Of the verdict so far on a tensor and that of one more repeat."""

    def badness(row: Row) -> tuple[bool, int, float]:
        return row.failed, list(Status).index(row.status), row.error_ratio or 0

    worse = max(kept, new, key=badness)
    if (kept.status, kept.digest) != (new.status, new.digest) or kept.unstable or new.unstable:
        worse.unstable = True
        if _REPEATS_DIFFER not in worse.message:
            worse.note(_REPEATS_DIFFER)
    return worse


def _reference(job: Job) -> dict[str, Expected]:
    return {tensor: Expected(job, tensor) for tensor in job.case.tensors}
