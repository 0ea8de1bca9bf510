"""Two runs compared, device by device, and whether the second has regressed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sweep.model.job import Array
from sweep.model.text import counted
from sweep.store.conditions import changes, device_conditions, run_conditions
from sweep.store.failures import Failures, joined, unchecked
from sweep.store.pairing import NO_ROWS, Change, Pairing, pair, read_rows
from sweep.store.results import Results

_BOTH = ("case", "tensor")
_EACH = ("device", "status", "error_ratio", "digest", "message")
CHANGE_COLUMNS = ("change", *_BOTH, *(f"{side}_{name}" for name in _EACH for side in ("old", "new")))
_ROWS_A_PASS = 250_000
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
        return self.pairing.changes[change].cases if change in self.pairing.changes else 0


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
        declined, absent = unchecked(self.carried, self.new.tables)
        accepted = unchecked(declined, self.old.tables)[0] if self.old else {}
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
        if not (
            self.old and (old := self.old.origin) and (new := self.new.origin) and new["plan"]["sampled_from"]
        ):
            return False
        same = [old["options"].get(key) == new["options"].get(key) for key in ("set", "where")]
        return all(same) and old["config"]["name"] == new["config"]["name"]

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
        """In versions, hardware, files and options."""
        if not (self.old and self.old.manifest and self.new.manifest):
            return []
        manifests = (self.old.manifest, self.new.manifest)
        found = changes(*(run_conditions(one) | {"baseline": None} for one in manifests))
        old, new = ({device["label"]: device for device in one["devices"]} for one in manifests)
        for match in self.matches:
            if match.old_label in old and match.new_label in new:
                before, after = (
                    device_conditions(old[match.old_label]),
                    device_conditions(new[match.new_label]),
                )
                if self.side_by_side:  # another kind of device has other options
                    after = {name: after[name] for name in before if name in after and name != "back_end"}
                    before = {name: before[name] for name in after}
                found += [f"{match.name}: {change}" for change in changes(before, after)]
        return found

    def rows(self, parts: Sequence[tuple[Change, Array, Array]]) -> pa.Table:
        """CHANGE_COLUMNS for these places in the old run and in the new one."""
        olds, news = (np.concatenate([np.zeros(0, int), *(part[side] for part in parts)]) for side in (1, 2))
        old, new = (self.old or self.new).take(olds, (*_BOTH, *_EACH)), self.new.take(news, (*_BOTH, *_EACH))
        kinds = pa.array(
            [change.value for change, places, _ in parts for _ in range(len(places))], pa.string()
        )
        columns = [kinds, *(pc.coalesce(new[name], old[name]) for name in _BOTH)]
        return pa.table([*columns, *(side[name] for name in _EACH for side in (old, new))], CHANGE_COLUMNS)

    def changed_rows(self) -> Iterator[pa.Table]:
        for match in self.matches:
            for change, changed in match.pairing.changes.items():
                if change is Change.SAME:
                    continue
                order = np.lexsort((changed.old, changed.new))
                for start in range(0, len(order), _ROWS_A_PASS):
                    block = order[start : start + _ROWS_A_PASS]
                    yield self.rows([(change, changed.old[block], changed.new[block])])


def compare(
    old: Results | None, new: Results, carried: Failures, labels: tuple[str, str] | None = None
) -> Comparison:
    """Each device with itself, or else just the old run's first label with the new run's second."""
    pairs = (
        [labels]
        if labels
        else [(one, one) for one in dict.fromkeys([*(old.labels if old else []), *new.labels])]
    )
    before = read_rows(old, [label for label, _ in pairs]) if old else {}
    after = read_rows(new, [label for _, label in pairs])
    matches = [Match(one, other, pair(before.pop(one, NO_ROWS), after.pop(other))) for one, other in pairs]
    return Comparison(old, new, matches, pairs != [] and pairs[0][0] != pairs[0][1], carried)
