"""Two runs compared, device by device, and whether the second has regressed."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa

from sweep.model.text import counted
from sweep.store.conditions import changes_between
from sweep.store.failures import failures_in, joined, unchecked
from sweep.store.manifest import Failures
from sweep.store.pairing import Change, Pairing, pair
from sweep.store.results import Results

_BOTH = ("case", "tensor")
_EACH = ("device", "status", "error_ratio", "digest", "message")
CHANGE_COLUMNS = ("change", *_BOTH, *(f"{side}_{name}" for name in _EACH for side in ("old", "new")))
# The new run must have this share of the old one's cases. That lets an edit of the config drop a few.
_LEAST_COVERAGE = 0.9


@dataclass(frozen=True)
class Match:
    old_label: str
    new_label: str
    pairing: Pairing

    @property
    def name(self) -> str:
        return (
            self.new_label if self.new_label == self.old_label else f"{self.old_label} and {self.new_label}"
        )

    @property
    def is_lost(self) -> bool:
        return bool(self.pairing.old_checked) and not self.pairing.new_checked

    def cases(self, change: Change) -> int:
        return self.pairing.changes[change]


@dataclass(frozen=True)
class Comparison:
    # None before the first good night, when every failure is new.
    old: Results | None
    new: Results
    matches: list[Match]
    # Whether two different devices are compared. Then it is no regression that one supports less.
    side_by_side: bool
    # The failures that a nightly job carries, if OLD is its last good night.
    carried: Failures

    @property
    def regressions(self) -> list[str]:
        found = []
        for match in self.matches:
            if cases := match.cases(Change.NEW_FAILURE):
                failing = f"{counted(cases, 'case')} on {match.new_label}"
                alone = f"failures in {failing} that {match.old_label} does not have"
                found.append(alone if self.side_by_side else f"new failures in {failing}")
            if (cases := match.cases(Change.NOW_UNSUPPORTED)) and not self.side_by_side:
                found.append(f"{counted(cases, 'passing case')} now unsupported on {match.new_label}")
            if match.is_lost and not self.side_by_side:
                found.append(f"the device {match.old_label} is lost")
            cases = max(match.pairing.declined, len(self._unchecked.get(match.new_label, ())))
            if cases and not self.side_by_side and match.new_label in self.new.labels:
                found.append(f"{counted(cases, 'failing case')} no longer checked on {match.new_label}")
        return found

    @cached_property
    def _unchecked(self) -> Failures:
        """The carried failures that went unchecked, but for those that the last good night did not check."""
        declined, absent = unchecked(self.carried, self.new)
        accepted = unchecked(declined, self.old)[0] if self.old else {}
        for label, cases in accepted.items():
            declined[label] = {
                line: some for line, some in declined[label].items() if some != cases.get(line)
            }
        return joined(declined, absent)

    @property
    def narrowings(self) -> list[str]:
        """A problem for each device on which the new run covers only a fraction of the old one."""
        return [
            f"{self.new.path} has only {match.pairing.old_own_kept:,} of the old run's "
            f"{counted(match.pairing.old_own, 'case')} on {match.name}"
            + (
                f", and lacks {match.pairing.dropped_failures:,} that failed"
                if match.pairing.dropped_failures
                else ""
            )
            + "; run the same config and options"
            for match in self.matches
            if match.new_label in self.new.labels and not self._covers(match.pairing)
        ]

    def _covers(self, pairing: Pairing) -> bool:
        # A file that does not tell the size of its plan may have lost its end.
        least = (
            _LEAST_COVERAGE if self.new.origin or "case_count" in self.new.columns else 1
        ) * pairing.old_own
        if self._is_another_sample:
            return pairing.new_own >= least
        if self.old and not self.old.origin and pairing.new_own >= least:
            least /= 2  # a bare file does not tell a night's fixed cases from its new ones
        return pairing.old_own_kept >= least and not pairing.dropped_failures

    @property
    def _is_another_sample(self) -> bool:
        old, new = self.old and self.old.origin, self.new.origin
        if not (old and new and new.plan.sampled_from):
            return False
        same = [old.options.get(key) == new.options.get(key) for key in ("set", "where")]
        return all(same) and old.config.name == new.config.name

    @property
    def problems(self) -> list[str]:
        """Why finding no regression would prove nothing."""
        problems = [f"{self.new.path}: {problem}" for problem in self.new.problems]
        if columns := ", ".join(self.new.lacks_for_an_audit):
            problems.append(
                f"without {columns}, {self.new.path} cannot tell whether it lacks rows; name its run"
            )
        if self.side_by_side and not self.matches[0].pairing.shared:
            problems.append("the two devices checked no case in common; run both on the same config and seed")
        return problems or self.narrowings

    @property
    def differences(self) -> list[str]:
        """How the two differ in versions, hardware, files and options."""
        if not (self.old and self.old.manifest and self.new.manifest):
            return []
        labels = [(match.old_label, match.new_label) for match in self.matches]
        return changes_between(self.old.manifest, self.new.manifest, labels)

    @cached_property
    def fixes(self) -> dict[str, int]:
        """By device, how many failing cases now pass. A nightly job's are among those that it carries."""
        if self.side_by_side:
            return {}
        found = {match.new_label: match.cases(Change.FIXED) for match in self.matches}
        if self.carried:
            left = joined(failures_in(self.new, "failed OR known"), *unchecked(self.carried, self.new))
            for label in found.keys() & self.carried.keys():
                found[label] = max(found[label], len(self.carried[label].keys() - left.get(label, {}).keys()))
        return {label: count for label, count in found.items() if count}

    def changed_rows(self) -> Iterator[pa.Table]:
        """CHANGE_COLUMNS for each row that is not the same as before."""
        for match in self.matches:
            yield from self.new.stream(self._changed(match))

    def shortest_changes(self, count: int) -> list[dict[str, Any]]:
        """The rows with the shortest lines, so many for each change, device, op, tensor and status."""
        kind = "change, split_part(\"case\", ' ', 1), tensor, new_status"
        shortest = f'row_number() OVER (PARTITION BY {kind} ORDER BY length("case"), new_place) <= {count}'
        return [
            row
            for match in self.matches
            for row in self.new.records(self._changed(match, f"QUALIFY {shortest}"))
        ]

    def _changed(self, match: Match, qualify: str = "") -> str:
        old, new = ((one or self.new).source(*_BOTH, *_EACH) for one in (self.old, self.new))
        both = ", ".join(f'coalesce(new."{name}", old."{name}") AS "{name}"' for name in _BOTH)
        each = ", ".join(f"{side}.{name} AS {side}_{name}" for name in _EACH for side in ("old", "new"))
        return f"""
            SELECT * EXCLUDE (old_place, new_place) REPLACE (change::TEXT AS change) FROM (
                SELECT change, {both}, {each}, old_place, new_place FROM {match.pairing.table}
                LEFT JOIN {old} old ON old.place = old_place LEFT JOIN {new} new ON new.place = new_place
                WHERE change <> '{Change.SAME.value}'
            ) changed {qualify} ORDER BY changed.change, new_place NULLS FIRST, old_place"""


def compare(
    old: Results | None, new: Results, carried: Failures, labels: tuple[str, str] | None = None
) -> Comparison:
    """Compares each device with itself, or else the old run's first label with the new run's second."""
    present = dict.fromkeys([*(old.labels if old else []), *new.labels])
    pairs = [labels] if labels else [(one, one) for one in present]
    matches = [Match(one, other, pair(old, one, new, other)) for one, other in pairs]
    return Comparison(old, new, matches, labels is not None and labels[0] != labels[1], carried)
