"""Matching the rules for known failures to a run's devices and cases."""

import copy
import pickle
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

from sweep.cases.expression import Expression
from sweep.devices import registry
from sweep.devices.spec import DeviceSpec, parse_devices
from sweep.known.excusing import KnownFailures
from sweep.known.rules import Expectations, shipped_rules, standing_rules, with_the_bugs_name
from sweep.model.calls import CALLS
from sweep.model.case import Case
from sweep.model.errors import BadInput, located, quote
from sweep.model.job import DeviceInfo
from sweep.model.known_rule import KnownRule
from sweep.model.line import parse_line
from sweep.model.verdict import RuleCounts, Status
from sweep.model.versions import satisfies
from sweep.runner.chunks import Chunk
from sweep.runner.further import Slice
from sweep.runner.orders import DeviceStates
from sweep.runner.pool import Pool
from sweep.store.manifest import RuleMet

_ANY_DEVICE, _ANY_FILE = "*", "*.py"
# What a stray write hits differs from process to process, so one pass proves little.
_TRIES_OF_A_MEMORY_BUG = 8

# A rule with its number, and the labels of the devices that it is about.
_InForce = tuple[int, KnownRule, list[str]]


class Matcher:
    def __init__(
        self,
        rules: Sequence[KnownRule],
        specs: Sequence[DeviceSpec],
        infos: Mapping[str, DeviceInfo],
        only_named: Sequence[KnownRule] = (),
    ) -> None:
        """A failure that one of `only_named` describes still fails, and its row names that bug."""
        self._rules = rules
        self._specs = {spec.label: spec for spec in specs if spec.label in infos}
        self._in_force = list(self._about_the_devices(rules, infos))
        # Once, and not with every chunk.
        self._pickled = pickle.dumps(self._in_force)
        named = [
            (n, with_the_bugs_name(rule), labels)
            for n, rule, labels in self._about_the_devices(only_named, infos)
        ]
        self._named = pickle.dumps(named) if named else b""

    def _about_the_devices(
        self, rules: Sequence[KnownRule], infos: Mapping[str, DeviceInfo]
    ) -> Iterator[_InForce]:
        for number, rule in enumerate(rules):
            with located(f"the known failure {quote(rule.reason)}"):
                labels = [label for label, spec in self._specs.items() if _is_about(rule, spec, infos[label])]
            if labels:
                yield number, rule, labels

    def expectations(self, cases: Sequence[Case]) -> Expectations:
        return _expectations(self._pickled, cases)

    @property
    def excuser(self) -> "_Excusers | None":
        return _Excusers(self._pickled, self._named) if self._in_force or self._named else None

    def idle_rules(self) -> list[KnownRule]:
        """The user's own that are about no device of the run, as a misspelt one would be."""
        in_force = {number for number, *_ in self._in_force}
        idle = [rule for number, rule in enumerate(self._rules) if number not in in_force]
        shipped = {rule.reason for rule in (*shipped_rules(), *standing_rules())}
        return [rule for rule in idle if rule.reason not in shipped]

    def rules_met(self, counts: RuleCounts) -> list[RuleMet]:
        met = []
        for number, label in sorted({key[:2] for key in counts}):
            rule = self._rules[number]
            covered, failed, known = (counts[number, label, kind] for kind in ("covered", "failed", "known"))
            # Do not list a rule for any file unless this file met its bug.
            by_name = any(_names(device, self._specs[label]) for device in rule.device if device != _ANY_FILE)
            if known or by_name:
                met.append(RuleMet(number, str(rule), label, covered, failed, known))
        return met

    def example_passes(self, met: RuleMet, pool: Pool, states: DeviceStates) -> bool:
        """Cases that a rule covers need not meet its bug, so only its examples can show that it has gone."""
        rule = self._rules[met.rule]
        if met.failed or not rule.examples:
            return False
        cases = [parse_line(line) for line in rule.examples]
        # Any failure is the answer, so the many calls that would prove a cure are spared.
        unproven = [
            (number, replace(one, cured_by="", same_as="", in_library=False), labels)
            for number, one, labels in self._in_force
        ]
        needs_a_call = any(name == rule.cause or way.words in rule.message for name, way in CALLS.items())
        further = Slice(insisted=[case.line for case in cases if needs_a_call])
        chunk = Chunk(0, cases, _Excusers(pickle.dumps(unproven)), only=met.device, further=further)
        for _ in range(_TRIES_OF_A_MEMORY_BUG if rule.alone else 1):
            # Use a copy, so that a device which an example kills does not make the finished run incomplete.
            results = pool.run([chunk], copy.deepcopy(states))
            rows = [row for result in results for row in result.rows if rule.concerns(row)]
            checked = {row.case for row in rows if row.status is not Status.UNSUPPORTED}
            if checked != set(cases) or any(row.failed or row.known for row in rows):
                return False
        return True


@lru_cache(maxsize=8)
def _conditions(pickled: bytes) -> list[tuple[_InForce, Expression, set[str]]]:
    return [
        (
            (number, rule, labels),
            Expression(rule.where, f"the known failure {quote(rule.reason)}: where"),
            {*rule.cases},
        )
        for number, rule, labels in pickle.loads(pickled)
    ]


def _expectations(pickled: bytes, cases: Sequence[Case]) -> Expectations:
    found: Expectations = {}
    conditions = _conditions(pickled)
    if not conditions:
        return found
    for case in cases:
        keys = case.flat()
        for (number, rule, labels), where, listed in conditions:
            if case.line in listed or where.holds(keys):
                for label in labels:
                    found.setdefault((case.line, label), {})[number] = rule
    return found


@dataclass
class _Excusers:
    """The lane does the matching, which would take the parent longer than all else that it does."""

    pickled: bytes
    named: bytes = b""

    @cached_property
    def _by_line(self) -> dict[str, Expectations]:
        return {}

    def _rules_of(self, case: Case, label: str) -> dict[int, KnownRule]:
        if case.line not in self._by_line:
            self._by_line[case.line] = _expectations(self.pickled, [case])
        return self._by_line[case.line].get((case.line, label), {})

    def __call__(self, *device: Any) -> KnownFailures:
        # The rules that are only named are matched to failures alone, which spares a green run that work.
        named = partial(_expectations, self.named) if self.named else None
        return KnownFailures(self._rules_of, named, *device)


def standing_rules_for(specs: Sequence[DeviceSpec]) -> list[KnownRule]:
    return [
        rule for rule in standing_rules() if any(_names(name, spec) for name in rule.device for spec in specs)
    ]


def _is_about(rule: KnownRule, spec: DeviceSpec, info: DeviceInfo) -> bool:
    if not any(_names(device, spec) for device in rule.device) or rule.platform not in ("", info.platform):
        return False
    if spec.back_end == registry.ARRAY_FILE and (rule.in_library or rule.cured_by):
        return False  # those are about PyTorch's kernels
    if rule.hardware not in info.hardware or (rule.without_vnni and not info.saturates):
        return False
    if not all(
        satisfies(info.versions.get(name, ""), condition) for name, condition in rule.versions.items()
    ):
        return False
    if rule.same_as and len(parse_devices([rule.same_as])) > 1:
        raise BadInput(f"same_as = {quote(rule.same_as)}: name one device")
    return not rule.cured_by or spec.with_option(rule.cured_by).options != spec.options


def _names(written: str, spec: DeviceSpec) -> bool:
    """A rule names a label, or a device with any of its options, defaults included."""
    name, *items = (item.strip() for item in written.split(","))
    own, *given = spec.argument.split(",")
    names = {_ANY_DEVICE, own, re.sub(r":\d+$", "", own)}
    if spec.is_a_file:
        names |= {Path(spec.target).name, _ANY_FILE}
    if written == spec.label or name not in names:
        return written == spec.label
    for item in set(items) - set(given):
        if item.startswith(("name=", "python=")) or spec.with_option(item).options != spec.options:
            return False
    return True
