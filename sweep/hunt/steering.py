"""Choosing a hunt's next cases from what its earlier ones showed."""

import itertools
from bisect import bisect_right
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from sweep.cases.expression import Expression
from sweep.cases.neighbours import work_of
from sweep.cases.stable_random import StableRandom
from sweep.hunt.drawing import changed_case, fresh_case, traits_of
from sweep.model.case import Case

_FRESH_SHARE = 0.4
_KEPT_CASES = 6
# A bug that is held may hide another, so a few of its cases still run.
_LEAK = 0.02
# Most bugs show on small cases, but some kernels are picked only for large ones.
_MOST_WORK = (*[3_000] * 10, *[30_000] * 9, 500_000)
_TRIES_FOR_A_CASE = 200

# A case, and the kernel behind each of its tensors.
_Met = tuple[Case, tuple[Hashable, ...]]


class Sign(NamedTuple):
    """What became of one tensor."""

    device: str
    tensor: str
    kernel: str | None
    passed: bool
    supported: bool


@dataclass
class _Spot:
    """Something that cases have met: a kernel, a trait on a kernel, or the edge between two kernels."""

    visits: int = 0
    cases: list[_Met] = field(default_factory=list)


class Steering:
    def __init__(self, seed: str) -> None:
        self._rng = StableRandom(seed)
        self._spots: dict[Hashable, _Spot] = {}
        self._drawn: set[int] = set()
        # For a case that is under way: the one that it was made from, and that one's kernels.
        self._parents: dict[Case, _Met] = {}
        self._tried: Counter[Hashable] = Counter()
        self._supported: Counter[Hashable] = Counter()
        # The conditions of the bugs that are held.
        self.avoided: dict[str, Expression] = {}

    def next_cases(self, count: int) -> list[Case]:
        spots = list(self._spots.values())
        weights = list(itertools.accumulate(1 / spot.visits for spot in spots))
        cases: list[Case] = []
        while len(cases) < count:
            most_work = self._rng.pick(_MOST_WORK)
            is_fresh = not spots or self._rng.chance(_FRESH_SHARE)
            for tries in itertools.count():
                parent = None
                if is_fresh or tries > _TRIES_FOR_A_CASE:
                    case = fresh_case(self._rng)
                else:
                    spot = spots[bisect_right(weights, self._rng.fraction() * weights[-1])]
                    spot.visits += 1  # or one that no change leads back to would take all the time
                    parent = self._rng.pick(spot.cases)
                    case = changed_case(parent[0], self._rng) or parent[0]
                room = max(most_work, 2 * work_of(parent[0]) if parent else 0)
                if work_of(case) <= min(room, _MOST_WORK[-1]) and self._is_wanted(case):
                    break
            self._drawn.add(hash(case))
            self._parents |= {case: parent} if parent else {}
            cases.append(case)
        return cases

    def _is_wanted(self, case: Case) -> bool:
        if hash(case) in self._drawn:
            return False
        if not self._rng.chance(max(_LEAK, min(map(self._chance_of_support, _kinds(case))))):
            return False
        keys = case.flat()
        return self._rng.chance(_LEAK) or not any(one.holds(keys) for one in list(self.avoided.values()))

    def _chance_of_support(self, kind: Hashable) -> float:
        """It reaches 1 for a kind that is supported at all often."""
        return 4 * (self._supported[kind] + 1) / (self._tried[kind] + 1)

    def learn(self, case: Case, signs: Iterable[Sign]) -> None:
        signs, parent = list(signs), self._parents.pop(case, None)
        self._drawn.add(hash(case))
        self._tried.update(_kinds(case))
        self._supported.update(_kinds(case) if any(one.supported for one in signs) else ())
        # The cases around a failure would only meet the same bug.
        if not all(one.passed or not one.supported for one in signs):
            return
        kernels = tuple(
            (one.device, one.kernel, one.tensor, case.op, case.dtype) for one in signs if one.passed
        )
        traits = list(traits_of(case))
        for name in (*kernels, *itertools.product(kernels, traits)):
            self._visit(name, (case, kernels))
        if parent and kernels and (parent[0].dtype, parent[0].tensors) == (case.dtype, case.tensors):
            for before, after in zip(parent[1], kernels, strict=False):
                if before != after:
                    for side in (parent, (case, kernels)):
                        self._visit(frozenset([before, after]), side)

    def _visit(self, name: Hashable, case: _Met) -> None:
        spot = self._spots.get(name) or self._spots.setdefault(name, _Spot())
        spot.visits += 1
        if len(spot.cases) < _KEPT_CASES:
            spot.cases.append(case)
        else:
            spot.cases[spot.visits % _KEPT_CASES] = case


def _kinds(case: Case) -> Iterator[Hashable]:
    """The traits for which a device most often declines a case."""
    yield from ((case.op, case.dtype), *case.features)
