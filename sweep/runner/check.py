"""Checking one chunk: operands and reference are made once, and serve every device."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from sweep.judge.diff import compare
from sweep.judge.dtypes import FORMATS
from sweep.judge.operands import make_job, make_rerun, on_integers, thinning_of
from sweep.judge.reference import Expected
from sweep.judge.verdict import WIDE_BOUND, fails, judge
from sweep.model.job import Answer, Computed, Job
from sweep.model.row import Row
from sweep.model.status import ALWAYS_FAILING
from sweep.model.text import printable, shorten
from sweep.runner.blame import Outcome
from sweep.runner.chunks import CHUNK_ELEMENTS, Chunk, ChunkResult, batches
from sweep.runner.orders import LaneSetup, Standing
from sweep.runner.supervisor import Supervisor

_LONGEST_MESSAGE = 2500


class ChunkCheck:
    def __init__(
        self, chunk: Chunk, devices: Mapping[str, Supervisor], standing: Standing, setup: LaneSetup
    ) -> None:
        self._cases = chunk.cases
        self._devices = devices
        self._standing = standing
        self._setup = setup
        self._result = ChunkResult(chunk.index, len(chunk.cases))
        # Rows whose operands could have hidden a bug, with the reason.
        self._doubts: list[tuple[Row, str]] = []

    def run(self) -> ChunkResult:
        self._check_own_operands()
        self._settle_doubts()
        result, labels = self._result, list(self._devices)
        numbers = {case.line: number for number, case in enumerate(self._cases)}
        result.rows.sort(key=lambda row: (numbers[row.case.line], labels.index(row.device)))
        for row in result.rows:
            row.message = row.message and shorten(printable(row.message), _LONGEST_MESSAGE)
        result.answered = {label for label, device in self._devices.items() if device.has_answered}
        result.lost = {label: device.lost for label, device in self._devices.items() if device.lost}
        return result

    def _check_own_operands(self) -> None:
        jobs = [make_job(case) for case in self._cases]
        references = [{tensor: Expected(job, tensor) for tensor in job.case.tensors} for job in jobs]
        baseline = self._check_device(self._standing.baseline, jobs, references, [])
        for label in self._devices:
            if label != self._standing.baseline:
                self._check_device(label, jobs, references, baseline)

    def _check_device(
        self, label: str, jobs: list[Job], references: list[dict[str, Expected]], baseline: list[Outcome]
    ) -> list[Outcome]:
        outcomes = self._run_jobs(label, jobs)
        for number, outcome in enumerate(outcomes):
            rows = [self._row(label, outcome, expected) for expected in references[number].values()]
            for row in rows if number < len(baseline) else ():
                self._compare(row, outcome.answers[row.tensor], baseline[number].answers[row.tensor])
            if not outcome.fault:
                self._recheck([row for row in rows if row.failed], references[number])
            self._result.rows += rows
        return outcomes

    def _run_jobs(self, label: str, jobs: Sequence[Job]) -> list[Outcome]:
        if not jobs:
            return []
        infos = self._standing.infos
        for other, info in infos.items():
            if other != label and info.max_processes and info.platform == infos[label].platform:
                self._devices[other].process.stop()  # devices that share scarce hardware take turns
        outcomes = self._devices[label].run(jobs)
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
        row.note(outcome.note)
        # A fault in backward leaves the output beyond question.
        row.unstable = outcome.unstable and not (outcome.fault and isinstance(answer, Computed))
        if verdict.doubt:
            self._doubts.append((row, verdict.doubt))
        return row

    def _compare(self, row: Row, ours: Answer, theirs: Answer) -> None:
        if (
            isinstance(ours, Computed)
            and isinstance(theirs, Computed)
            and ours.values.shape == theirs.values.shape
        ):
            diff = compare(ours.values, theirs.values, self._setup.tolerance, FORMATS[row.case.dtype])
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
        """Rerun on integers that are thinned for the doubted tensor alone. That may convict, never acquit."""
        retrials: dict[object, list[tuple[Row, str]]] = defaultdict(list)
        for row, doubt in self._doubts:
            case = on_integers(row.case)
            thinning = thinning_of(case, row.tensor)
            if case == row.case and thinning == thinning_of(case):
                row.note(doubt)  # there are no better operands
            else:
                retrials[(case, *thinning.values())].append((row, doubt))
        for batch in batches(retrials.values(), len(self._cases), lambda doubts: doubts[0][0].case):
            self._retry(batch)

    def _retry(self, batch: list[list[tuple[Row, str]]]) -> None:
        jobs = [make_rerun(row.case, row.tensor) for (row, _), *_ in batch]
        references = [{tensor: Expected(job, tensor) for tensor in job.case.tensors} for job in jobs]
        for label in self._devices:
            needed = [n for n, doubts in enumerate(batch) if any(row.device == label for row, _ in doubts)]
            outcomes = dict(zip(needed, self._run_jobs(label, [jobs[n] for n in needed]), strict=False))
            for number in needed:
                for row, doubt in batch[number]:
                    if row.device == label:
                        self._reconsider(row, doubt, outcomes.get(number), references[number][row.tensor])

    def _reconsider(self, row: Row, doubt: str, outcome: Outcome | None, expected: Expected) -> None:
        verdict = outcome and judge(outcome.answers[row.tensor], expected, self._setup.tolerance)
        rerun = "a rerun on integers" if doubt == WIDE_BOUND else "a rerun on denser integers"
        if verdict and verdict.status in ALWAYS_FAILING:
            row.status, row.failed = verdict.status, True
            row.message = f"{verdict.message} (in {rerun}, since {doubt})"
        elif verdict and "elements" in verdict.figures:
            row.note(f"{doubt}; {rerun} found no bug")
        else:
            row.note(doubt)
