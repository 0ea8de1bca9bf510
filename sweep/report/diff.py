"""What `sweep diff` says."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sweep.model.text import counted, format_table, one_line, paragraphs, shorten
from sweep.report.agreement import agreement_rows, legend_of
from sweep.report.commands import WIDTH, example_lines
from sweep.report.summary import VerdictLine, incomplete, tensors_checked
from sweep.store import agreement
from sweep.store.comparison import Comparison
from sweep.store.ledger import count_outcomes
from sweep.store.pairing import Change
from sweep.store.results import Results

# For two runs of a device, and for two devices side by side; then how many examples a terminal gets.
_WORDS = {
    Change.NEW_FAILURE: ("new failures", "fail only on {1}", 5),
    Change.NOW_UNSUPPORTED: ("now unsupported", "unsupported on {1}", 3),
    Change.FIXED: ("fixed", "fail only on {0}", 2),
    Change.STILL_FAILING: ("still failing", "fail on both", 0),
    Change.NEW_KNOWN: ("new known failures", "known failures of {1}", 0),
    Change.STILL_KNOWN: ("known failures", "known failures of both", 0),
    Change.FAILURE_UNCHECKED: ("failing, no longer covered", "fail on {0}, unchecked on {1}", 2),
    Change.LESS_PRECISE: ("less precise", "less precise on {1}", 2),
    Change.OTHER_BITS: ("other bits", "other bits", 2),
    Change.UNCHECKED: ("no longer covered", "checked only on {0}", 0),
    Change.ADDED: ("newly covered", "checked only on {1}", 0),
    Change.SAME: ("the same bits", "the same bits", 0),
}
# Of each kind of row, so that there are enough even where several tensors of a case changed.
_CANDIDATES = 20
_BETWEEN = "Between the two:"
_WAYS_OUT = (
    "It stays red until this is fixed, or a finding's .toml is given to --known, or a night gets --accept."
)


@dataclass(frozen=True)
class DiffSummary:
    comparison: Comparison
    # The owner takes the new run as good, whatever it has broken or left out.
    accepted: bool = False

    def night_lines(self) -> list[str]:
        """A green night needs no examples, and each night's new cases replace the last one's."""
        verdict = self.verdict()
        is_green = verdict[0].word == "PASSED"
        table = self.count_rows(without=(Change.UNCHECKED, Change.ADDED))
        sections = [[self.heading()[-1].removeprefix("new: "), *map(str, verdict)], format_table(table)]
        details = self.details()
        if changed := details.pop(_BETWEEN, []):
            sections.append(["Since the last good night:", *(changed[:2] if is_green else changed)])
        if not is_green:
            sections += [[heading, *lines] for heading, lines in details.items()]
        if verdict[0].word == "FAILED":
            sections.append([_WAYS_OUT])
        return paragraphs(*sections)

    def lines(self) -> list[str]:
        sections = [[*self.heading(), *map(str, self.verdict())]]
        if any(self.agreements.values()):
            rows = agreement_rows(self.agreements)
            rows[0][0] = "tensors"
            sections.append(format_table(rows, left=(0, len(rows[0]) - 1)) + legend_of(self.agreements))
        sections.append(format_table(self.count_rows()) + self.remarks())
        sections += [[heading, *lines] for heading, lines in self.details().items()]
        return paragraphs(*sections)

    @cached_property
    def agreements(self) -> agreement.Agreements:
        """Only two devices of one run have been measured against each other."""
        results = self.comparison.new
        return agreement.agreements(results, self._labels) if self.comparison.old is results else {}

    @property
    def _labels(self) -> tuple[str, str]:
        return self.comparison.matches[0].old_label, self.comparison.matches[0].new_label

    def heading(self) -> list[str]:
        old, new = self.comparison.old, self.comparison.new
        if self.comparison.side_by_side and old:
            first, second = self._labels
            return [
                f"{first}{f' in {_about(old)}' if old is not new else ''} against {second} in {_about(new)}"
            ]
        return [f"old: {_about(old) if old else 'none yet, so every failure is new'}", f"new: {_about(new)}"]

    def verdict(self) -> list[VerdictLine]:
        regressions = "; ".join(self.comparison.regressions)
        fixed = "".join(
            f"; fixed: {counted(n, 'case')} on {label}" for label, n in self.comparison.fixes.items()
        )
        if self.accepted and not self.comparison.new.problems:
            return [VerdictLine("PASSED", f"accepted as good{regressions and ', with '}{regressions}{fixed}")]
        lines = [VerdictLine("FAILED", regressions + fixed)] if regressions else []
        lines += incomplete(self.comparison.problems)
        matches = self.comparison.matches
        if self.comparison.side_by_side:
            shared = counted(matches[0].pairing.shared, "case")
            passed = "{1} has no failure that {0} lacks".format(*self._labels) + f"; both checked {shared}"
            return lines or [VerdictLine("PASSED", passed)]
        old = sum(match.cases(Change.STILL_FAILING) for match in matches)
        passed = (
            "no regression" + (f", but old failures remain in {counted(old, 'case')}" if old else "") + fixed
        )
        lost = sum(match.pairing.dropped_failures for match in matches)
        if lost:
            passed += f"; {counted(lost, 'failing case')} did not run again"
        outcomes = count_outcomes(self.comparison.new)
        counts = {
            match.new_label: outcomes[match.new_label] for match in matches if match.new_label in outcomes
        }
        return lines or [VerdictLine("PASSED", "; ".join([passed, *tensors_checked(counts)]))]

    def count_rows(self, without: Sequence[Change] = ()) -> list[list[str]]:
        matches = self.comparison.matches
        rows = [["cases", *(match.name for match in matches)]]
        for change in (one for one in Change if one not in without):
            if change is Change.NEW_FAILURE or any(match.cases(change) for match in matches):
                rows.append([self._name(change), *(f"{match.cases(change):,}" for match in matches)])
        return rows

    def remarks(self) -> list[str]:
        old, new, matches = self.comparison.old, self.comparison.new, self.comparison.matches
        lines = [
            f"The old run is incomplete: {one_line(problem)}" for problem in (old.problems if old else [])
        ]
        if not new.manifest:
            lines.append(f"{new.path} is a bare file, which cannot tell whether its run is complete.")
        if old and not self.comparison.side_by_side and not any(match.pairing.shared for match in matches):
            lines.append("The runs share no case on any device. To compare two devices, name both with -d.")
        return lines

    def details(self, more: int = 1) -> dict[str, list[str]]:
        """Indented lines under headings, with `more` times the examples that a terminal gets."""
        sections = {}
        if differences := self.comparison.differences:
            sections[_BETWEEN] = [f"  {shorten(one_line(line), WIDTH)}" for line in differences]
        for change, rows in self._candidates.items():
            chosen = _varied(rows)[: _WORDS[change][2] * more]
            sections[f"{(name := self._name(change))[0].upper()}{name[1:]}, such as:"] = [
                line for row in chosen for line in self._example(row)
            ]
        return sections

    def _name(self, change: Change) -> str:
        return _WORDS[change][1].format(*self._labels) if self.comparison.side_by_side else _WORDS[change][0]

    @cached_property
    def _candidates(self) -> dict[Change, list[dict[str, Any]]]:
        rows = self.comparison.shortest_changes(_CANDIDATES)
        found = {one: [row for row in rows if row["change"] == one.value] for one in Change if _WORDS[one][2]}
        return {change: some for change, some in found.items() if some}

    def _example(self, row: Mapping[str, Any]) -> list[str]:
        side, results = ("new", self.comparison.new) if row["new_status"] else ("old", self.comparison.old)
        own = {name: row[f"{side}_{name}"] for name in ("device", "status", "message")}
        was = f"was {row['old_status']}, is "
        if self.comparison.side_by_side:
            was = f"is {row['old_status']} on {row['old_device']}, and here "
        if not (row["old_status"] and row["new_status"]):
            was = ""
        elif row["old_status"] == row["new_status"] and not self.comparison.side_by_side:
            was = "has other bits, and is still "
        if not own["message"] and None not in (ratios := (row["old_error_ratio"], row["new_error_ratio"])):
            before, after = (f"{one:.2g}" for one in ratios)
            own["message"] = f"error_ratio went from {before} to {after}" if before != after else ""
        return example_lines({**row, **own}, results.manifest if results else None, was)


def _varied(rows: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """The shortest lines, each once, with the devices, ops and statuses taking turns."""
    turns: Counter[tuple[str, ...]] = Counter()
    ranked: dict[tuple[str, str], tuple[int, dict[str, Any]]] = {}
    for row in sorted(rows, key=lambda row: len(row["case"])):
        device = row["new_device"] or row["old_device"]
        if (row["case"], device) not in ranked:
            turns[kind := (device, row["case"].partition(" ")[0], row["tensor"], row["new_status"])] += 1
            ranked[row["case"], device] = turns[kind], row
    return [row for _, row in sorted(ranked.values(), key=lambda item: item[0])]


def _about(results: Results) -> str:
    if not (manifest := results.manifest):
        return str(results.path)
    cases = counted(manifest.shard.cases, "case")
    started = manifest.started[:16].replace("T", " at ")
    return f"{results.path} ({manifest.config.name}, {cases}, started {started} UTC)"
