"""Carrying out a request: start the devices, run the chunks, write the folder."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from typing import Any

from sweep.cases.plan import Plan
from sweep.judge.own_tensors import OwnTensors
from sweep.known.matching import Matcher
from sweep.known.rules import shipped_rules
from sweep.model.chunk_result import ChunkResult
from sweep.model.errors import BadInput, IncompleteRun, SweepError, quote
from sweep.model.job import DeviceInfo
from sweep.model.text import counted
from sweep.model.verdict import Verdict
from sweep.runner.chunks import Chunk, Chunker
from sweep.runner.cluster import open_cluster
from sweep.runner.further import Slicer
from sweep.runner.local import LocalSite
from sweep.runner.orders import DeviceStates, LaneSetup
from sweep.runner.pool import Pool
from sweep.runner.site import Demand, Site
from sweep.runs.manifest import check_same_cases, check_same_run, describe_run
from sweep.runs.own_tensors import OwnFiles
from sweep.runs.progress import Progress
from sweep.runs.request import Request, lane_setup
from sweep.store.audit import audit_rows
from sweep.store.batch import Batch, batch_in_a_lane
from sweep.store.export import export
from sweep.store.failures import unchecked
from sweep.store.folder import RunFolder, now
from sweep.store.journal import Journal
from sweep.store.ledger import DeviceTally, make_ledger, shortfalls, tally
from sweep.store.manifest import Manifest
from sweep.store.order import write_order
from sweep.store.results import open_run
from sweep.store.rows import Rows, open_rows
from sweep.store.writer import RESULTS, check_destination, disk_errors, locked, new_folder

# Give up no device in a plan this short. Testing whether it is hopeless would take as long as finishing.
_ALWAYS_RUN_WHOLE = 8
# A plan this long has work for every lane.
_WORTH_ALL_LANES = 1000
_WORTH_ARROW_IN_LANES = 4000
_STOPPED = "--fail-fast stopped it at its first failure"


@dataclass(frozen=True)
class Finished:
    folder: RunFolder
    manifest: Manifest
    tallies: dict[str, DeviceTally]

    @property
    def has_a_verdict(self) -> bool:
        """A run that was asked to stop at a failure has done all that it should."""
        return self.manifest.complete or (self.failed and self.manifest.problems == [_STOPPED])

    @property
    def failed(self) -> bool:
        return any(device.cases["failed"] for device in self.tallies.values())

    def rows(self, *columns: str) -> list[dict[str, Any]]:
        """The rows of a short run, by default with every column."""
        with open_run(self.folder) as results:
            return [row for table in results.tables(columns or results.columns) for row in table.to_pylist()]


@dataclass
class Work:
    """A run whose devices have started, and whose folder is held."""

    request: Request
    pool: Pool
    states: DeviceStates
    known: Matcher
    folder: RunFolder
    manifest: Manifest
    display: Progress

    def save(self, **changes: Any) -> None:
        self.manifest = replace(self.manifest, **changes)
        with disk_errors(self.folder.path):
            self.folder.write_manifest(self.manifest)

    def open_journal(self) -> closing[Journal]:
        with disk_errors(self.folder.path):
            return closing(Journal(self.folder.journal, to_write=True))

    def finish(self, stopped_by: str = "") -> Finished:
        """Writes the files from the journal, which stays for as long as the run can be resumed."""
        with disk_errors(self.folder.path), self.open_journal() as journal:
            met = self.known.rules_met(journal.rule_counts())
        if not stopped_by:
            passing = (self.known.example_passes(one, self.pool, self.states) for one in met)
            met = [replace(one, example_passes=passes) for one, passes in zip(met, passing, strict=True)]
        self.pool.close()
        problems = [f"{label} was given up: {reason}" for label, reason in self.states.lost.items()]
        manifest = replace(self.manifest, known=replace(self.manifest.known, met=met))
        finished = _finish(self.folder, manifest, self.request, [*problems, *filter(None, [stopped_by])])
        self.manifest = finished.manifest
        return finished


def _finish(folder: RunFolder, manifest: Manifest, request: Request, problems: list[str]) -> Finished:
    with disk_errors(folder.path), closing(Journal(folder.journal, to_write=True)) as journal:
        with_csv = not request.settings.no_csv
        export(journal.tables(manifest.plan.cases), folder.parquet, folder.csv if with_csv else None)
        write_order(folder, journal.ran_after())
        if not with_csv:
            folder.csv.unlink(missing_ok=True)  # an interruption may have left one, with some of the rows
    manifest = replace(manifest, finished=None if problems else now())
    with open_rows(folder.parquet) as rows:
        tallies = tally(rows)
        problems = problems or _left_unchecked(rows, manifest, tallies)
    manifest = replace(
        manifest, complete=not problems, problems=problems, ledger=make_ledger(manifest, tallies)
    )
    with disk_errors(folder.path):
        folder.write_manifest(manifest)
    if manifest.finished:
        folder.journal.unlink()
    return Finished(folder, manifest, tallies)


def store_rows(
    request: Request, infos: Mapping[str, DeviceInfo], rows: list[Verdict], **facts: Any
) -> Finished:
    """A run whose rows are all there already. `facts` are further keys of its manifest."""
    folder = request.folder or new_folder(request.config.source.name)
    with locked(folder):
        with disk_errors(folder.path), closing(Journal(folder.journal, to_write=True)) as journal:
            journal.add(0, ChunkResult(0, 0, request.plan.census.cases), Batch.of(rows))
        return _finish(folder, replace(describe_run(request, infos), **facts), request, [])


def execute(
    request: Request, progress: bool = True, verbose: bool = False, fill: Callable[[Work], bool] | None = None
) -> Finished:
    """An interruption or an error is raised once the rows so far are safe, with a note on how to go on.

    `fill` fills the journal in the place of the plan, and keeps the manifest's counts.
    """
    if not fill:
        check_same_cases(request)
    check_destination(request.folder or RunFolder(RESULTS / "new"), request.stored is not None)
    display = Progress(progress)
    spot_checks = request.plan.spot_checks if request.plan.census.cases > _ALWAYS_RUN_WHOLE else []
    setup = replace(
        lane_setup(request.devices, request.settings),
        spot_checks=spot_checks,
        verbose=verbose,
        kept=request.kept,
    )
    if arrays := request.config.source.data:
        setup = replace(setup, source=OwnTensors(arrays))
    elif files := request.config.source.files:
        if request.settings.ray:
            raise BadInput("a folder of tensors does not travel to a cluster; leave out --ray")
        setup = replace(setup, source=OwnFiles(files))
    with Pool(_site(request, setup, display)) as pool:
        found = pool.probe()
        infos = _present_devices(request, found)
        manifest = describe_run(request, found)
        # Devices that are absent for the same reason are named once.
        for reason, label in {why: label for label, why in reversed(manifest.absent_devices.items())}.items():
            display.say(f"{label} is absent: {reason}")
        unasked = (
            [] if request.settings.no_known else [one for one in shipped_rules() if one not in request.rules]
        )
        known = Matcher(request.rules, request.devices, infos, only_named=unasked)
        for rule in known.idle_rules():
            display.say(
                f"no device of this run has the name, options and versions of the rule {quote(rule.reason)}"
            )
        known.expectations(request.plan.spot_checks)  # a rule that cannot be evaluated fails before any work
        folder = request.folder or new_folder(request.config.source.name)
        with locked(folder):
            # Check again under the lock, as another run may have used the folder while the devices started.
            check_destination(folder, request.stored is not None)
            if request.stored:
                stored = folder.read_manifest()
                check_same_run(request, stored, manifest)
                manifest = replace(stored, ray=manifest.ray)
                if manifest.finished and not folder.journal.exists():
                    with open_run(folder) as results:
                        return Finished(folder, manifest, tally(results))
            states = DeviceStates(infos, manifest.judging.baseline)
            return _carry_out(
                Work(request, pool, states, known, folder, manifest, display), fill or run_chunks
            )


def _carry_out(work: Work, fill: Callable[[Work], bool]) -> Finished:
    try:
        work.save(complete=False, problems=[], finished=None)
        return work.finish("" if fill(work) else _STOPPED)
    except (KeyboardInterrupt, IncompleteRun) as error:
        work.pool.close()
        if work.folder.journal.exists():
            with suppress(IncompleteRun, KeyboardInterrupt):
                work.finish(stopped_by=str(error) or "interrupted")
            error.add_note(f"The rows so far are kept. To go on: {work.folder.resume_command(work.manifest)}")
        raise


def _site(request: Request, setup: LaneSetup, display: Progress) -> Site:
    if request.in_process:
        from sweep.runner.in_process import OwnSite

        return OwnSite(setup)
    census = request.plan.census
    demand = Demand(request.settings.jobs, census.largest_elements)
    if request.settings.ray:
        return open_cluster(request.settings.ray, setup, demand, display.say)
    # Some default devices may be absent. Find that out in one lane before the others import them.
    return LocalSite(setup, demand, hurry=request.devices_named and census.cases >= _WORTH_ALL_LANES)


def _present_devices(request: Request, found: Mapping[str, DeviceInfo | SweepError]) -> dict[str, DeviceInfo]:
    for label, answer in found.items():
        if isinstance(answer, BadInput):
            raise BadInput(f"device {label}: {answer}")
    infos = {label: answer for label, answer in found.items() if isinstance(answer, DeviceInfo)}
    absent = {label: str(answer) for label, answer in found.items() if label not in infos}
    missing = [label for label in absent if request.devices_named or not infos or label == request.baseline]
    if missing:
        raise IncompleteRun(
            "\n".join(f"device {label} is not available: {absent[label]}" for label in missing)
        )
    return infos


def run_chunks(work: Work) -> bool:
    """Returns False if --fail-fast has left some cases."""
    request, states, known, folder, display = work.request, work.states, work.known, work.folder, work.display
    census, shard = request.plan.census, request.plan.shard
    total = shard.size(census.cases)
    with work.open_journal() as journal:
        with disk_errors(folder.path):
            progress = journal.progress()
        devices = [spec for spec in request.devices if spec.label in states.infos]
        planned = Chunker(total, devices).chunks(request.plan, shard.numbers(census.cases))
        to_batch = batch_in_a_lane if total >= _WORTH_ARROW_IN_LANES else None
        slicer = slicer_for(request.plan)
        planned = (replace(chunk, further=slicer.slice_of(chunk.cases)) for chunk in planned)
        chunks = (
            replace(
                chunk,
                known=known.excuser,
                layers=request.plan.layers_of(chunk.cases),
                to_batch=to_batch,
            )
            for chunk in _still_to_run(planned, journal, folder, display)
        )
        announced: set[str] = set()
        kills: Counter[str] = Counter()
        display.begin(total, *progress)
        try:
            for result in work.pool.run(chunks, states):
                batch = result.batch or Batch.of(result.rows)
                with disk_errors(folder.path):
                    journal.add(result.index, result, batch)
                display.advance(result.cases, batch.failing_cases)
                display.show_failures(result.rows)
                kills += result.kills
                for label in result.lost.keys() - announced:
                    announced.add(label)
                    display.say(f"giving up on {label}: {result.lost[label]}")
                if request.settings.fail_fast and result.has_failed and journal.progress()[0] < total:
                    return False
        finally:
            display.end()
    for label, count in kills.items():
        display.say(f"{label} lost {counted(count, 'worker')} to SIGKILL; unless you sent it, memory ran out")
    return True


def slicer_for(plan: Plan) -> Slicer:
    total = plan.shard.size(plan.census.cases)
    return Slicer(total, plan.smallest_elements, plan.insisted, bool(plan.census.twins))


def _still_to_run(
    chunks: Iterable[Chunk], journal: Journal, folder: RunFolder, display: Progress
) -> Iterator[Chunk]:
    """A stored chunk counts only for the very cases that it had: a device may pack otherwise by now."""

    def forget_from(index: int) -> None:
        with disk_errors(folder.path):
            cases, failures = journal.forget_from(index)
        display.say(f"the chunks are cut otherwise now; running {counted(cases, 'case')} again")
        display.advance(-cases, -failures)
        stored.clear()

    with disk_errors(folder.path):
        stored = journal.chunks()
    for chunk in chunks:
        cut, whole = stored.pop(chunk.index, (chunk.cut, False))
        if cut != chunk.cut:
            forget_from(chunk.index)
        if cut != chunk.cut or not whole:
            yield chunk
    if stored:
        forget_from(min(stored))


def _left_unchecked(rows: Rows, manifest: Manifest, tallies: Mapping[str, DeviceTally]) -> list[str]:
    """The problems of a run that has reached its end."""
    missing, surplus = audit_rows(rows, manifest.plan.cases, manifest)
    declined, _ = unchecked(manifest.failed_before, rows)
    return [
        *(f"an internal error; please report it: {fault}" for fault in missing + surplus),
        *shortfalls(manifest, tallies),
        *(
            f"{label} no longer checks what failed in {counted(len(cases), 'case')}, which is no fix"
            for label, cases in declined.items()
        ),
    ]
