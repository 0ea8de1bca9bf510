"""Carrying out `sweep explain`: start each failing device again, and turn its bugs into findings."""

import itertools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace

from sweep.cases.settings import Settings
from sweep.devices.registry import STORED
from sweep.devices.spec import DeviceSpec
from sweep.judge.operands import OperandSource, make_job
from sweep.known.matching import Matcher
from sweep.model.calls import CALLS
from sweep.model.case import Case
from sweep.model.errors import SweepError
from sweep.model.job import DeviceInfo
from sweep.model.notes import IN_THE_MODEL, NAMED_CAUSES
from sweep.model.roles import TENSORS
from sweep.model.text import counted, one_line, printable
from sweep.model.verdict import Status
from sweep.runner.process import DeviceProcess
from sweep.runs.request import lane_setup, stored_devices
from sweep.store.findings import Finding, read_findings, write_findings
from sweep.store.folder import RunFolder
from sweep.store.ledger import tally
from sweep.store.manifest import Manifest
from sweep.store.results import open_run
from sweep.store.writer import disk_errors, locked
from sweep.triage.bug_report import Failure, write_repro
from sweep.triage.grouping import Bug, find_bugs, tells_failures_from_passes
from sweep.triage.history import History
from sweep.triage.inquiry import Evidence, Inquiry
from sweep.triage.merging import merged
from sweep.triage.probe import Prober
from sweep.triage.repro import Script, by_sweep, write_script
from sweep.triage.trial import Trial

_FEW_CASES = 30
_SECONDS_TO_REPRODUCE = 15


@dataclass
class Explanation:
    findings: list[Finding] = field(default_factory=list)
    # The failing cases of each device, added up. One case may show several findings.
    cases: int = 0
    # Why some failures were not tried again on their device.
    problems: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Effort:
    seconds: float = 30  # for each inquiry
    inquiries: int = 20  # on each device
    with_known: bool = False
    # Seconds more for bringing a failure on, where the others are few.
    to_reproduce: float = 0


def explain(
    folder: RunFolder,
    labels: Sequence[str],
    effort: Effort,
    say: Callable[[str], None],
    earlier: Mapping[str, list[Evidence]] | None = None,
    tensors: OperandSource = make_job,
) -> Explanation:
    """Explains the devices with these labels; the others keep their findings.

    `earlier` has, by device, the experiments that need not be made again.
    """
    result = Explanation()
    with locked(folder), open_run(folder) as run:
        manifest, tallies, specs = run.manifest, tally(run), stored_devices(run.manifest)
        explains_all = all(spec.label in labels for spec in specs)
        kept = (
            []
            if explains_all
            else [one for one in read_findings(folder, tallies) if one.device not in labels]
        )
        numbers = (n for n in itertools.count(1) if all(one.number != n for one in kept))
        for spec in specs:
            failing = tallies[spec.label].cases["failed or known" if effort.with_known else "failed"]
            if spec.label in labels and failing:
                result.cases += failing
                history = History.read(run, spec.label, effort.with_known)
                with closing(DeviceExplainer(spec, manifest, effort, say)) as explainer:
                    explainer.earlier, explainer.tensors = list((earlier or {}).get(spec.label, [])), tensors
                    for finding, trial, script, failures in explainer.findings(history):
                        result.findings.append(finding)
                        facts = explainer.facts, manifest.host["system"]
                        with disk_errors(folder.path):
                            write_repro(folder, next(numbers), finding, trial, script, failures, *facts)
                            write_findings(folder, [*kept, *result.findings])
                    if explainer.problem:
                        result.problems.append(f"{spec.label}: {explainer.problem}")
        with disk_errors(folder.path):
            write_findings(folder, [*kept, *result.findings])
    return result


def first_finding(folder: RunFolder, process: DeviceProcess, seconds: float) -> tuple[Finding, Evidence]:
    """The run has failed on the one device that `process` serves. Nothing is written."""
    spec, effort = process.spec, Effort(seconds, inquiries=1, to_reproduce=_SECONDS_TO_REPRODUCE)
    with open_run(folder) as run:
        history = History.read(run, spec.label, with_known=False)
    explainer = DeviceExplainer(spec, run.manifest, effort, lambda _: None, process)
    bug = next(explainer.bugs(history))
    return _finding(bug, spec.label, history), bug.evidence


class DeviceExplainer:
    def __init__(
        self,
        spec: DeviceSpec,
        manifest: Manifest,
        effort: Effort,
        say: Callable[[str], None],
        process: DeviceProcess | None = None,
    ) -> None:
        self._spec, self._effort, self._say, self._config = spec, effort, say, manifest.config
        self._setup = lane_setup([spec], Settings(**vars(manifest.judging)))
        self._process = process or DeviceProcess(spec, self._setup.limits, dict(os.environ), echo=False)
        self._info: DeviceInfo = manifest.device(spec.label)
        self._prober: Prober | None = None
        self._inquiries = 0
        self.problem = ""
        self.earlier: list[Evidence] = []
        self.tensors: OperandSource = make_job
        try:
            now = self._process.start()
            self._prober = Prober(self._process, now, self._setup)
            if now.differs_from(self._info):
                say(f"{spec.label}: its file, its library or its hardware has changed since the run")
            self._info = now
        except SweepError as error:
            self.problem = str(error)
        self.facts = replace(manifest.device(spec.label), **vars(self._info))
        # Experiments keep away from the bugs that are known to corrupt a process.
        harmful = [rule for rule in manifest.known.rules if rule.alone and not effort.with_known]
        self._harmful = Matcher(harmful, [spec], {spec.label: self._info})

    def close(self) -> None:
        self._process.close()

    def rest(self) -> None:
        """Let go of the hardware."""
        self._process.stop()

    def bugs(self, history: History) -> Iterator[Bug]:
        return find_bugs(history, self.investigate, self.is_harmful)

    def findings(self, history: History) -> Iterator[tuple[Finding, Trial, Script, list[Failure]]]:
        for bug in self._distinct_bugs(history):
            try:
                script = self._script(bug.evidence)
            except SweepError as error:
                self._lose(error)
                script = self._script(bug.evidence)
            if self._info.max_processes:
                self.rest()  # the script is tried next, and needs the hardware
            rows = history.rows.loc[bug.rows, list(Failure._fields)].itertuples(index=False)
            yield (
                _finding(bug, self._spec.label, history),
                bug.evidence.trial,
                script,
                list(map(Failure._make, rows)),
            )

    def _script(self, evidence: Evidence) -> Script:
        # No script of its own can compute results that came in a file.
        if evidence.trial.case.source.supplied and (not evidence.checked or self._spec.back_end == STORED):
            path = self._config.path or self._config.name
            command = ["case", self._config.text, "--data"] if path.lower().endswith(".npz") else ["run"]
            return by_sweep([*command, path, "-d", self._spec.argument])
        return write_script(evidence, self._spec, self._info, self._prober, self._setup)

    def _distinct_bugs(self, history: History) -> Iterator[Bug]:
        """Each known bug of a library is taken apart, so that no new bug passes for a part of it."""
        failing, names = history.open, history.rows["library_bug"].to_numpy()
        for name in sorted(set(names[failing])):
            history.open = failing & (names == name)
            yield from merged(history, self.bugs(history))

    def is_harmful(self, case: Case) -> bool:
        return bool(self._harmful.expectations([case]))

    def _lose(self, error: SweepError) -> None:
        self.problem, self._prober = str(error), None

    def investigate(self, inquiry: Inquiry) -> Evidence:
        if evidence := next(filter(inquiry.is_answered_by, self.earlier), None):
            self.earlier.remove(evidence)
            return evidence
        self._inquiries += 1
        if self._inquiries > self._effort.inquiries:
            return inquiry.from_rows("It was not tried on the device; a higher --limit would.")
        source = inquiry.history.case_at(inquiry.history.smallest(inquiry.failing, 1)[0]).source
        if inquiry.signature.cause == IN_THE_MODEL:
            return inquiry.from_rows("It passes alone, so there is nothing to shrink.")
        if source.sampled:
            return inquiry.from_rows(
                "A sampled case is too large to experiment on, so this is what the rows say."
            )
        if self._prober:
            cases = counted(int(inquiry.failing.sum()), "case")
            doing = "seeking one rule for" if inquiry.to_widen else "looking into"
            self._say(f"{self._spec.label}: {doing} {inquiry.tensor} {inquiry.signature.status}, {cases}")
            try:
                if source.supplied:
                    return inquiry.on_own_tensors(self._prober, self._effort.seconds, self.tensors)
                return inquiry.on_device(self._prober, self._effort.seconds, self._effort.to_reproduce)
            except SweepError as error:
                self._lose(error)
        return inquiry.from_rows("The device cannot run here, so this is what the run's own rows say.")


def _finding(bug: Bug, label: str, history: History) -> Finding:
    evidence, trial = bug.evidence, bug.evidence.trial
    notes = list(evidence.notes)
    if bug.rules and not tells_failures_from_passes(history, bug):
        notes.append("No condition was found that tells its failing cases from cases that pass.")
        bug = replace(bug, rules=[], on_run=None)
    for other, count in bug.others:
        verdict = f"{other.tensor} is {other.signature.status}"
        if (other.tensor, other.signature.status) != (trial.tensor, trial.signature.status):
            notes.append(f"In {counted(count, 'case')} the {verdict} instead, such as {other.case}")
        elif other.signature != trial.signature:
            notes.append(f"In {counted(count, 'case')} the message is another, such as {other.case}")
    if trial.is_flaky:
        notes.append("It shows only sometimes, so the rule tells where it can.")
    if trial.earlier:
        notes.append(
            "It shows only after another call in the same process, as a stale cache or a corrupted heap does."
        )
    if evidence.checked and not evidence.shrunk:
        notes.append("The time ran out while it was being shrunk; a larger --budget may give a smaller case.")
    if bug.rules and evidence.tested and evidence.tested.failures + evidence.tested.passes < _FEW_CASES:
        notes.append("Few new cases fitted in the time; a larger --budget may give a better rule.")
    tensors = set(history.rows["tensor"][bug.rows])
    way = CALLS[trial.signature.call].words if trial.signature.call else ""
    words = [NAMED_CAUSES.get(trial.signature.cause), str(evidence.symptom or "")]
    words = [way, *words] if any(words) and way not in words else words
    # A compiler follows its diagnostic with pages of IR.
    gist = evidence.message.partition("\n")[0] if trial.signature.status is Status.ERROR else evidence.message
    return Finding(
        device=label,
        op=bug.op,
        tensor=trial.tensor,
        status=trial.signature.status.value,
        cause=trial.signature.cause,
        count=history.count(bug.rows),
        minimal_case=trial.case.line,
        ops=bug.ops,
        tensors=[name for name in TENSORS if name in tensors],
        after=[case.line for case in trial.earlier],
        message=printable(evidence.message),
        symptom="; ".join(filter(None, words)) or one_line(gist),
        symptom_case=evidence.symptom_case.line if evidence.symptom_case else None,
        symptom_map=evidence.symptom.picture if evidence.symptom else None,
        rule=bug.rule,
        rule_on_run=bug.on_run,
        rule_on_new_cases=evidence.tested if bug.rules else None,
        reproduced=evidence.checked is not None,
        shrunk=evidence.shrunk,
        notes=notes,
        layers=history.layers(bug.rows),
        case_numbers=sorted({*history.rows["case_number"][bug.rows].dropna().tolist()}),
        library_bug=min(history.rows["library_bug"][bug.rows], default=""),
    )
