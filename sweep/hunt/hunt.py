"""Carrying out a hunt: an ordinary run whose plan grows as it goes, and that ends by explaining itself."""

import hashlib
import itertools
import secrets
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from sweep.cases.config import Source
from sweep.cases.expression import Expression
from sweep.devices.base import PROFILE, SHAPES
from sweep.devices.spec import DeviceSpec
from sweep.hunt.finds import Finder
from sweep.hunt.steering import Sign, Steering
from sweep.model.case import Case
from sweep.model.chunk_result import ChunkResult
from sweep.model.errors import BadInput
from sweep.model.files import expanded
from sweep.model.keys import RANKS
from sweep.model.line import parse_line
from sweep.model.verdict import RuleCounts, Status, Verdict
from sweep.runner.chunks import Chunk
from sweep.runs.execution import Finished, Work, execute
from sweep.runs.request import make_request
from sweep.store.batch import Batch
from sweep.store.folder import RunFolder
from sweep.store.journal import Journal
from sweep.store.manifest import Hunt
from sweep.store.writer import disk_errors
from sweep.triage.explain import DeviceExplainer, Effort, Explanation, explain

DEFAULT_MINUTES = 10
# These only tell a broken device from a bad stretch of cases. The hunt draws its own.
_CONFIG = f"""known = "upstream"
[[grid]]
op = {list(RANKS)}
size = [5, 8]
kernel = [1, 3]
"""
_CHUNK, _COMPILED_CHUNK = 64, 32
_WHILE_HUNTING = Effort(seconds=10, inquiries=10**6, with_known=False)
_AT_THE_END = Effort(seconds=10, inquiries=5, with_known=False)
# A known bug is left alone once it has shown so often. One that needs a process for each case is, sooner.
_ENOUGH_KNOWN, _ENOUGH_ALONE = 3, 200


def hunt(minutes: float | None, seed: int | None, options: Mapping[str, Any]) -> tuple[Finished, Explanation]:
    stored = _stored_hunt(options, minutes, seed)
    request = make_request(Source("hunt", _CONFIG), options)
    if not request.devices_named:
        raise BadInput("name the device to hunt on, as in `sweep hunt -d cpu --minutes 10`")
    new = Hunt(secrets.randbelow(10**6) if seed is None else seed, minutes or DEFAULT_MINUTES)
    hunter = _Hunter(stored or new)
    specs = request.devices if request.stored else _with_dynamic_shapes(request.devices)
    finished = execute(replace(request, devices=list(map(_naming_kernels, specs))), fill=hunter.work)
    if not (finished.failed and finished.manifest.finished and hunter.finders):
        return finished, Explanation()
    earlier = {label: finder.evidence for label, finder in hunter.finders.items()}
    return finished, explain(finished.folder, list(earlier), _AT_THE_END, hunter.say, earlier)


def _stored_hunt(options: Mapping[str, Any], minutes: float | None, seed: int | None) -> Hunt | None:
    if minutes is not None and not 0 < minutes < float("inf"):
        raise BadInput(f"--minutes {minutes}: use a number above 0")
    folder = RunFolder(expanded(options["out"])) if options["resume"] and options["out"] else None
    if not (folder and folder.holds_a_run()):
        return None
    manifest = folder.read_manifest()
    if not (stored := manifest.hunt):
        raise BadInput(f"{folder.path} is no hunt; go on with it by `sweep run {folder.path} --resume`")
    if manifest.finished:
        raise BadInput(
            f"the hunt in {folder.path} has ended; read it with `sweep show` and `sweep explain`, "
            "or hunt on with another --out"
        )
    if seed not in (None, stored.seed):
        raise BadInput(f"{folder.path} was hunted with --seed {stored.seed}; leave out --seed to go on")
    return replace(stored, minutes=minutes or stored.minutes)


def _with_dynamic_shapes(specs: list[DeviceSpec]) -> list[DeviceSpec]:
    """A device that has the option is hunted both ways, unless the user has chosen."""
    if any(SHAPES.name in spec.options for spec in specs):
        return specs
    item, able = f"{SHAPES.name}=dynamic", (one for one in specs if SHAPES in one.device_class.options)
    return specs + [
        replace(one.with_option(item), label=f"{one.label},{item}", argument=f"{one.argument},{item}")
        for one in able
    ]


def _naming_kernels(spec: DeviceSpec) -> DeviceSpec:
    can = PROFILE in spec.device_class.options
    return spec.with_option(f"{PROFILE.name}=on") if can else spec


class _Hunter:
    def __init__(self, state: Hunt) -> None:
        self._state = state
        self._finds = list(state.finds)
        self.finders: dict[str, Finder] = {}

    def work(self, work: Work) -> bool:
        self._work, self.say = work, work.display.say
        self._by_op: Counter[str] = Counter()
        self._tensors = 0
        with work.open_journal() as journal:
            self._steering = Steering(f"{self._state.seed} {journal.progress()[0]}")
            self._recall(journal)
            self._write_manifest()
            for spec in work.request.devices:
                make = partial(DeviceExplainer, spec, work.manifest, _WHILE_HUNTING, lambda _: None)
                self.finders[spec.label] = Finder(make, self._finds, self.say)
            self._began = time.monotonic() - self._state.seconds
            work.display.begin_timed(60 * self._state.minutes, self._state.seconds)
            try:
                self._run(journal)
            finally:
                work.display.end()
        for finder in self.finders.values():
            finder.finish()
        self._write_manifest()
        return True

    def _run(self, journal: Journal) -> None:
        work, counts = self._work, journal.rule_counts()
        numbers, failures = itertools.count(len(journal.chunks())), journal.progress()[1]
        for result in work.pool.run(self._chunks(), work.states):
            for label, reason in result.lost.items():
                self.say(f"giving up on {label}: {reason}")
            if result.lost:
                return
            batch = Batch.of(self._take(result))
            # The manifest goes first, so that after a kill the plan has room for every row.
            self._write_manifest()
            with disk_errors(work.folder.path):
                journal.add(next(numbers), result, batch)
            counts += result.rule_counts
            failures += batch.failing_cases
            self._avoid_what_is_held(counts)
            work.display.advance_to(
                self._state.seconds, f"{self._by_op.total():,} cases, {failures:,} failing"
            )

    def _chunks(self) -> Iterator[Chunk]:
        graph = max(spec.graph_size for spec in self._work.request.devices)
        while time.monotonic() < self._began + 60 * self._state.minutes:
            cases = self._steering.next_cases(min(graph, _COMPILED_CHUNK) if graph > 1 else _CHUNK)
            yield Chunk(0, cases, self._work.known.excuser)

    def _take(self, result: ChunkResult) -> list[Verdict]:
        """Cases are numbered as they come back, so that an interruption leaves no gap."""
        numbered: list[Verdict] = []
        for case, some in itertools.groupby(result.rows, lambda row: row.case):
            numbered += (rows := [row._replace(case_number=self._by_op.total()) for row in some])
            self._learn(case, [_sign_of(row._asdict()) for row in rows])
        for label, finder in self.finders.items():
            finder.note([row for row in numbered if row.device == label])
        self._state = replace(self._state, seconds=round(time.monotonic() - self._began, 1))
        return numbered

    def _learn(self, case: Case, signs: Sequence[Sign]) -> None:
        self._steering.learn(case, signs)
        self._by_op[case.op] += 1
        self._tensors += len(case.tensors)

    def _recall(self, journal: Journal) -> None:
        columns = ["case", "device", "tensor", "kernel", "status", "failed", "known"]
        for table in journal.tables(0):
            for line, rows in itertools.groupby(table.select(columns).to_pylist(), lambda row: row["case"]):
                self._learn(parse_line(line), list(map(_sign_of, rows)))

    def _avoid_what_is_held(self, counts: RuleCounts) -> None:
        conditions = [one.rule for one in self._finds if one.is_tight]
        for (number, _, kind), cases in counts.items():
            rule = self._work.request.rules[number]
            if (kind == "known" and cases >= _ENOUGH_KNOWN) or (rule.alone and cases >= _ENOUGH_ALONE):
                conditions.append(rule.where)
        for text in set(conditions) - self._steering.avoided.keys():
            self._steering.avoided[text] = Expression(text, "a held bug")

    def _write_manifest(self) -> None:
        manifest, cases, tensors = self._work.manifest, self._by_op.total(), self._tensors
        # No two hunts have the same cases, so `sweep merge` must not take them for one plan.
        digest = hashlib.sha256(
            f"{manifest.started} {self._state.seed} {cases} {tensors}".encode()
        ).hexdigest()
        self._work.save(
            plan=replace(
                manifest.plan, cases=cases, tensors=tensors, by_op=self._by_op.copy(), digest=digest, twins=0
            ),
            shard=replace(manifest.shard, cases=cases, tensors=tensors),
            hunt=replace(self._state, finds=list(self._finds)),
        )


def _sign_of(row: Mapping[str, Any]) -> Sign:
    supported = row["status"] != Status.UNSUPPORTED
    return Sign(
        row["device"],
        row["tensor"],
        row["kernel"],
        supported and not (row["failed"] or row["known"]),
        supported,
    )
