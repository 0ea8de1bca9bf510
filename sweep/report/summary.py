"""The summary of a run: within one screen, and the first part of every report."""

import itertools
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from sweep.model.calls import GROUPS
from sweep.model.keys import CHOICES
from sweep.model.line import needs_own_tensors
from sweep.model.notes import ACCEPTABLE_CAUSES, NAMED_CAUSES
from sweep.model.shard import Shard
from sweep.model.text import counted, format_table, one_line, paragraphs, percent, shorten
from sweep.model.verdict import Status
from sweep.report.agreement import HEADING, agreement_rows, differing_kinds, pair_in_words
from sweep.report.commands import WIDTH, example_lines
from sweep.report.network import NetworkReport
from sweep.report.plan import describe_cases, emptied_lines
from sweep.report.solution import detail_lines, reason_of
from sweep.store import agreement
from sweep.store.folder import RunFolder
from sweep.store.ledger import DeviceTally, make_ledger, tally
from sweep.store.manifest import Ledger, Manifest, RuleMet
from sweep.store.results import Results
from sweep.store.rows import Rows, open_rows

_GREEN_LINES, _GREEN_PAIRS = 15, 3
_SHOWN_FAILURES = 3
_SHOWN_REASONS = 3
_SHOWN_RULES = 10
_SHOWN_PAIRS, _SHOWN_KINDS = 6, 4
NARROWED = "Narrowed precision, which passes unless you give --strict"
# Below this share the verdict says "only".
_NEARLY_ALL = 0.9
_PARTS = ("not_run", "unsupported", "passed", "known", "failed")


class VerdictLine(NamedTuple):
    word: str
    reason: str

    def __str__(self) -> str:
        return f"{self.word}: {self.reason}"


def incomplete(problems: Iterable[str]) -> list[VerdictLine]:
    return [VerdictLine("INCOMPLETE", shorten(one_line(problem), 2 * WIDTH)) for problem in problems]


@dataclass(frozen=True)
class Summary:
    path: Path
    # None for a bare file of rows.
    manifest: Manifest | None
    tallies: Mapping[str, DeviceTally]
    problems: Sequence[str]
    rows: Rows

    @classmethod
    def of(cls, results: Results) -> "Summary":
        path = results.folder.path if results.folder else results.path
        return cls(path, results.manifest, tally(results), results.problems, results)

    @cached_property
    def network(self) -> NetworkReport | None:
        if not (self.manifest and self.manifest.network):
            return None
        return NetworkReport(self.manifest.network, self.manifest.labels, self.rows)

    @property
    def on_real_tensors(self) -> NetworkReport | None:
        return self.network if self.network and self.network.network.data else None

    def lines(self, whole: bool = True) -> list[str]:
        """`whole` adds what asks nothing of the reader."""
        if self.manifest and (facts := self.manifest.solution):
            details = detail_lines(facts, RunFolder(self.path), self.manifest)
            return [*self._head, *details, "", self._last_line]
        if network := self.on_real_tensors:
            first = network.first_bad_layers().items()
            middle = [[shorten(one_line(f"{label}: {row['message']}"), 2 * WIDTH) for label, row in first]]
            middle += [network.output_lines(), network.layer_lines(), self.remarks(whole)]
        else:
            middle = [self._failures(), _listing(f"{NARROWED}:", self.narrowed(), WIDTH)]
            middle += [self._status_lines() + self.remarks(whole), self._against()]
        known = self.known(whole).items()
        return paragraphs(
            self._head,
            *middle,
            _listing("Skipped:", self.skipped(), WIDTH),
            [line for heading, rules in known for line in _listing(heading, rules, 2 * WIDTH)],
            [*self.next_steps(), self._last_line],
        )

    def short_lines(self) -> list[str]:
        """What a command prints as it ends. A green one keeps to a few lines."""
        if self.verdict()[0].word != "PASSED" or (self.manifest and self.manifest.solution):
            return self.lines(whole=False)
        tail = [f"Diffs and details: {shlex.join(['sweep', 'show', str(self.path)])}", self._last_line]
        room = _GREEN_LINES - len(self._head) - len(tail)
        notes = [shorten(one_line(line), 2 * WIDTH) for line in self.remarks(whole=False)]
        if network := self.on_real_tensors:
            outputs = network.output_lines(most=1)
            layers = network.layer_lines(most=max(room - len(outputs) - len(notes) - 2, 1))
            middle = ["", *outputs, *layers, *notes]
        else:
            pairs = [pair_in_words(pair, kinds) for pair, kinds in self.agreements.items() if kinds]
            skipped = [shorten(one_line(f"Skipped: {line}"), WIDTH) for line in self.skipped()]
            narrowed = [f"{line}, which passes" for line in self.narrowed()]
            middle = ["", *self._status_lines(), *notes, *narrowed, *pairs[:_GREEN_PAIRS], *skipped]
        return [*self._head, *middle[:room], *[""] * (len(middle) < room), *tail]

    @property
    def _head(self) -> list[str]:
        return [self.title, *map(str, self.verdict())]

    @property
    def _last_line(self) -> str:
        return f"Results: {self.path}"

    def _status_lines(self) -> list[str]:
        rows = self.status_rows()
        tensors = rows[0].index(Status.EXACT.value)
        rows = [[*row[:tensors], "| tensors:" if row is rows[0] else "|", *row[tensors:]] for row in rows]
        return format_table(rows, left=(0, tensors) if self.manifest is None else (0, 1, tensors))

    @property
    def title(self) -> str:
        if not self.manifest:
            rows = sum(one.tensors.total() for one in self.tallies.values())
            return f"{self.path.name}: {counted(rows, 'row')}"
        if self.manifest.solution:
            return f"{self.manifest.config.name} against {self.manifest.solution.problem}"
        if self.on_real_tensors:
            return self.on_real_tensors.title(self.manifest.config.name)
        shard, hunt = Shard(self.manifest.shard.index, self.manifest.shard.of), self.manifest.hunt
        text = describe_cases(self.manifest.config.name, self.manifest.plan, shard)
        return f"{text} in {hunt.seconds / 60:.1f} minutes, with --seed {hunt.seed}" if hunt else text

    @cached_property
    def ledger(self) -> Ledger | None:
        return make_ledger(self.manifest, self.tallies) if self.manifest else None

    def verdict(self) -> list[VerdictLine]:
        problems = incomplete(self.problems)
        if self.manifest and self.manifest.solution and not problems:
            (tally,) = self.tallies.values()
            return [
                VerdictLine(
                    "FAILED" if tally.cases["failed"] else "PASSED", reason_of(self.manifest.solution, tally)
                )
            ]
        checked = [how_much_was_checked(self.manifest, self.ledger)] if self.manifest and self.ledger else []
        if self.network:
            checked = ["; ".join([*checked, *self.network.reservations()])]
        if self.on_real_tensors and (failures := self.on_real_tensors.failures()):
            return [VerdictLine("FAILED", "; ".join([*failures, *checked])), *problems]
        if failing := self._cases("failed"):
            if overflowing := self._cases("overflow"):
                checked.insert(
                    0, f"the layer overflows its dtype, which is no bug of a device, in {overflowing}"
                )
            return [VerdictLine("FAILED", "; ".join([failing, *checked])), *problems]
        if not checked:
            return [
                *problems,
                VerdictLine("UNKNOWN", "no row fails, but only the run's folder tells whether it passed"),
            ]
        known = sum(one.cases["known"] for one in self.tallies.values())
        return problems or [
            VerdictLine(
                "PASSED", checked[0] + (f"; known failures in {counted(known, 'case')}" if known else "")
            )
        ]

    def status_rows(self) -> list[list[str]]:
        """A header, then for each device its cases, and from `exact` on its tensors."""
        tallies = self.tallies.values()
        usual = (Status.EXACT, Status.CLOSE)
        met = [s.value for s in Status if s in usual or any(one.tensors[s.value] for one in tallies)]
        kinds = {"run": "cases", "failed": "failing"}
        kinds |= {"known": "known"} if any(one.cases["known"] for one in tallies) else {}
        devices = [[label] for label in self.tallies]
        if self.manifest:
            devices = [[device.label, device.platform] for device in self.manifest.devices]
        rows = [["device", *(["platform"] if self.manifest else []), *kinds.values(), *met]]
        for names in devices:
            one = self.tallies.get(names[0], DeviceTally())
            rows.append(
                [*names, *(f"{one.cases[k]:,}" for k in kinds), *(f"{one.tensors[s]:,}" for s in met)]
            )
        return rows

    def remarks(self, whole: bool = True) -> list[str]:
        lines = []
        for label, one in self.tallies.items():
            if one.cases["unstable"]:
                lines.append(
                    f"{label} is unstable in {counted(one.cases['unstable'], 'case')}: reruns differed."
                )
        most = {
            group: max((one.cases[group] for one in self.tallies.values()), default=0) for group in GROUPS
        }
        if whole and (further := [f"{counted(n, 'case')} {GROUPS[group]}" for group, n in most.items() if n]):
            lines.append(f"It also called {' and '.join(further)}.")
        if whole and (weak := self._cases("weak")):
            command = shlex.join(
                ["sweep", "show", str(self.path), "--where", "weak", "--columns", "case,message"]
            )
            lines.append(f"A small bug could hide in the data of {weak}; `{command}` says why.")
        for cause in ACCEPTABLE_CAUSES:
            if cases := self._cases(cause):
                lines.append(offer_to_accept(cases, cause, cause in self._given_rules))
        if self.manifest:
            for device in self.manifest.devices:
                lines += [f"{device.label}: {remark}" for remark in device.remarks]
            lines += self.manifest.notes
        return lines

    def narrowed(self) -> list[str]:
        """Where a device is `imprecise` and passes."""
        lines = []
        for label, one in self.tallies.items():
            shares = [
                f"{cases['narrow']:,} of {counted(cases['rounded'], f'real-valued {dtype} case')}"
                for dtype in CHOICES["dtype"]
                if (cases := one.cases_by_dtype.get(dtype)) and cases["narrow"]
            ]
            if shares:
                lines.append(f"{label} is imprecise in {', '.join(shares)}")
        return lines

    @cached_property
    def agreements(self) -> agreement.Agreements:
        return agreement.agreements(self.rows, list(self.tallies))

    def _against(self) -> list[str]:
        """The comparison of the devices, as far as it fits the screen."""
        if not (found := {pair: kinds for pair, kinds in self.agreements.items() if kinds}):
            return []
        shown = dict(itertools.islice(found.items(), _SHOWN_PAIRS))
        most_kinds = _SHOWN_KINDS // len(shown)
        rows = agreement_rows(shown, most_kinds)
        rows[0][0] = f"{HEADING} (tensors)"
        lines = format_table(rows, left=(0, len(rows[0]) - 1))
        if len(found) > len(shown) or any(len(differing_kinds(one)) > most_kinds for one in shown.values()):
            lines.append("Only the worst are shown.")
        return lines

    def skipped(self) -> list[str]:
        lines = []
        if self.manifest and self.ledger:
            lines = [f"{label} is absent: {why}" for label, why in self.manifest.absent_devices.items()]
            plan, cases = self.manifest.plan, self.ledger.cases
            # Of a sample's grids these are estimates, in the millions.
            if cases["invalid"] and plan.sampled_from is None:
                lines.append(f"{counted(cases['invalid'], 'invalid combination')}; `sweep plan` says why")
            if cases["filtered"] and plan.sampled_from is None:
                lines.append(f"{counted(cases['filtered'], 'combination')} filtered out by `where`")
            lines += emptied_lines(plan, _SHOWN_REASONS)
            if ops := self.ledger.unchecked_ops:
                lines.append(f"no device checked {', '.join(ops)}")
        reasons = [
            (n, label, why) for label, one in self.tallies.items() for why, n in one.unsupported.items()
        ]
        reasons.sort(key=lambda item: -item[0])
        lines += [
            f"{label}: {counted(n, 'tensor')} unsupported: {why}"
            for n, label, why in reasons[:_SHOWN_REASONS]
        ]
        if others := sum(n for n, _, _ in reasons[_SHOWN_REASONS:]):
            lines.append(f"{counted(others, 'tensor')} unsupported for other reasons")
        return lines

    def known(self, whole: bool = True) -> dict[str, list[str]]:
        """A line for each rule, under headings."""
        met = self.manifest.known.met if self.manifest else []
        cured = [one for one in met if one.example_passes and whole]
        bugs: dict[str, dict[str, int]] = defaultdict(dict)
        for label, one in self.tallies.items():
            for text, count in one.library_bugs.items():
                bugs[text][label] = count
        offer = "" if "upstream" in self._given_rules else ", which pass with --known upstream"
        sections = {
            f"Known bugs of the libraries (docs/bugs.md){offer}:": [
                f"{_on_devices(cases)}: {text}" for text, cases in sorted(bugs.items())
            ],
            "Known failures:": _rule_lines([one for one in met if one.known], "known"),
            "Known bugs that do not show here, as their examples pass:": _rule_lines(cured, "covered"),
        }
        return {heading: lines for heading, lines in sections.items() if lines}

    @property
    def _given_rules(self) -> list[str]:
        return [Path(name).stem for name in self.manifest.options.get("known", [])] if self.manifest else []

    def _cases(self, kind: str) -> str:
        return _on_devices({label: one.cases[kind] for label, one in self.tallies.items()})

    def next_steps(self) -> list[str]:
        lines, folder = [], RunFolder(self.path)
        if self.manifest and self._cases("failed"):
            if needs_own_tensors(self.manifest.config.text) and not self.manifest.config.path:
                lines.append("To shrink the first bad layer: explain() on what sweep.compare returns")
            elif folder.findings.exists():
                lines.append(f"After a fix: {shlex.join(['sweep', 'run', str(self.path), '--failed'])}")
            else:
                lines.append(
                    f"To find the bugs behind them: {shlex.join(['sweep', 'explain', str(self.path)])}"
                )
        if self.on_real_tensors:
            columns = "layers,device,status,relative_error"
            lines.append(
                f"Every layer: {shlex.join(['sweep', 'show', str(self.path), '--columns', columns])}"
            )
        elif pair := next((pair for pair, kinds in self.agreements.items() if kinds), None):
            command = ["sweep", "diff", str(self.path), "-d", pair[0], "-d", pair[1]]
            lines.append(f"To compare two devices in full: {shlex.join(command)}")
        if self.manifest and self.manifest.hunt:
            command = ["sweep", "show", str(self.path), "--group-by", "device,implementation,tensor"]
            lines.append(f"To see which kernels ran: {shlex.join(command)}")
        if self.manifest and not self.manifest.finished:
            lines.append(f"To go on: {folder.resume_command(self.manifest)}")
        return lines

    def _failures(self) -> list[str]:
        in_turns = itertools.chain(*itertools.zip_longest(*(one.failures for one in self.tallies.values())))
        rows = itertools.islice(filter(None, in_turns), _SHOWN_FAILURES)
        lines = [line for row in rows for line in example_lines(row, self.manifest)]
        return ["First failures:", *lines] if lines else []


def summary_of_a_run(folder: RunFolder, manifest: Manifest, tallies: Mapping[str, DeviceTally]) -> list[str]:
    """The lines for a run that has just ended, in which a shard may pass by itself."""
    with open_rows(folder.parquet) as rows:
        return Summary(folder.path, manifest, tallies, manifest.problems, rows).short_lines()


def _on_devices(cases: Mapping[str, int]) -> str:
    return "; ".join(f"{counted(n, 'case')} on {label}" for label, n in cases.items() if n)


def offer_to_accept(what: str, cause: str, is_given: bool = False) -> str:
    offer = "" if is_given else f" To accept that: --known {cause}"
    return f"{what} failed with {NAMED_CAUSES[cause]}.{offer}"


def _rule_lines(met: Sequence[RuleMet], kind: str) -> list[str]:
    """Rules with the same reason share a line."""
    cases: dict[str, Counter[str]] = defaultdict(Counter)
    for one in met:
        cases[one.text][one.device] += getattr(one, kind)
    lines = [f"{_on_devices(by_device)}: {text}" for text, by_device in cases.items()]
    others = len(lines[_SHOWN_RULES:])
    return lines[:_SHOWN_RULES] + ([f"and {others:,} more, under `known` in manifest.json"] if others else [])


def _listing(heading: str, lines: Sequence[str], width: int) -> list[str]:
    return [heading, *(f"  {shorten(one_line(line), width - 2)}" for line in lines)] if lines else []


def how_much_was_checked(manifest: Manifest, ledger: Ledger) -> str:
    parts = list(tensors_checked({label: one.tensors for label, one in ledger.devices.items()}))
    if skipped := ledger.cases["skipped_by_import"]:
        found = counted(manifest.plan.imported["problems"], "convolution")
        parts.append(f"the import skipped {skipped:,} of {found}")
    if manifest.shard.of > 1:
        parts.append(f"this is only shard {manifest.shard}")
    return "; ".join(parts)


def tensors_checked(by_device: Mapping[str, Mapping[str, int]]) -> Iterator[str]:
    """The share of all devices, and then that of each device that checked much less than its own."""
    counts = {
        label: (one["checked"], sum(one.get(part, 0) for part in _PARTS) - one["forward_only"])
        for label, one in by_device.items()
    }
    if counts:
        checked, planned = map(sum, zip(*counts.values(), strict=True))
        yield share_in_words(checked, planned, " checked")
    if len(counts) > 1:
        for label, (checked, planned) in counts.items():
            if checked < _NEARLY_ALL * planned:
                yield f"{label} checked {share_in_words(checked, planned)}"
    if labels := [label for label, one in by_device.items() if one["forward_only"]]:
        yield f"{' and '.join(labels)} {'is' if len(labels) == 1 else 'are'} forward only"


def share_in_words(checked: int, planned: int, verb: str = "") -> str:
    text = f"{checked:,} of {counted(planned, 'tensor')}{verb}"
    return f"only {text} ({percent(checked / planned)})" if checked < _NEARLY_ALL * planned else text
