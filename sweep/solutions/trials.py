"""Trying one solution on each variation, and shrinking the first input on which it fails."""

import pkgutil
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from sweep.model.errors import BadInput, IncompleteRun, SweepError
from sweep.model.job import Answer, NoResult
from sweep.model.notes import Fact
from sweep.model.text import one_line, shorten
from sweep.model.verdict import Status, Verdict
from sweep.runner.process import DeviceProcess
from sweep.solutions.judging import Judge, under_the_references_names
from sweep.solutions.messages import Problem, Setting, Truth
from sweep.solutions.sources import Pair, needs_a_gpu, without_a_gpu
from sweep.solutions.variations import GIVEN, GUARDED, SIGNED, Variation, other_shapes, other_values, smaller

_SECONDS_TO_LOAD, _SECONDS_TO_SHRINK = 900, 10
# How many runs with noise there are at first, and before a result is failed.
_FIRST_DRAWS, _ALL_DRAWS = 1, 6


def _in_a_worker(name: str, *arguments: Any) -> Any:
    """The function goes by its name, since this process need not import torch."""
    return pkgutil.resolve_name(f"sweep.solutions.{name}")(*arguments)


@dataclass
class Reference:
    """It has a process of its own, which no solution can disturb. Its results serve all solutions."""

    pair: Pair
    process: DeviceProcess
    _truths: dict[tuple[Variation, int], Truth | None] = field(default_factory=dict)

    def ask(self, function: str, *arguments: Any) -> Any:
        answer = self.process.ask(
            partial(_in_a_worker, f"reference:{function}", self.pair, *arguments), _SECONDS_TO_LOAD
        )
        if isinstance(answer, NoResult):
            raise IncompleteRun(f"{self.pair.problem} does not run here: {answer.message}")
        return answer

    def truth(self, setting: Setting, variation: Variation, draws: int = _FIRST_DRAWS) -> Truth | None:
        if (variation, draws) not in self._truths:
            self._truths[variation, draws] = self.ask("truth_of", setting, variation, draws)
        return self._truths[variation, draws]


@dataclass(frozen=True)
class Tried:
    variation: Variation
    truth: Truth
    # By the reference's names of the results.
    verdicts: dict[str, Verdict]
    # The solution's own names of its gradients.
    own_names: dict[str, str]

    @property
    def failure(self) -> tuple[str, Verdict] | None:
        return next(((name, one) for name, one in self.verdicts.items() if one.failed), None)

    @property
    def is_refused(self) -> bool:
        return all(one.status is Status.UNSUPPORTED for one in self.verdicts.values())


@dataclass
class Trials:
    pair: Pair
    reference: Reference
    problem: Problem
    setting: Setting
    process: DeviceProcess
    judge: Judge
    seconds: float
    # Why its gradients are not checked. It is empty for as long as they are.
    no_gradients: str = ""
    has_other_weights: bool = False
    _taken: set[tuple[int, ...]] = field(default_factory=set)

    def load(self) -> dict[str, str]:
        try:
            hashes = self.process.ask(partial(_load, self.pair), _SECONDS_TO_LOAD)
        except SweepError as error:
            is_for_a_gpu = needs_a_gpu(str(error), self.judge.info.platform)
            raise (
                without_a_gpu(self.pair.name, str(error).partition(";")[0]) if is_for_a_gpu else error
            ) from None
        if isinstance(hashes, NoResult):
            raise IncompleteRun(f"{self.pair.name} does not load: {hashes.message}")
        return dict(hashes)

    def _ask(self, function: str, *arguments: Any) -> Any:
        if not self.process.has_a_worker:
            self.load()  # outside the time limit
        task = partial(_in_a_worker, f"solution:{function}", self.pair, self.setting, *arguments)
        return self.process.ask(task, self.seconds)

    def all(self) -> Iterator[Tried]:
        """The values vary on a small shape if the solution takes one."""
        largest, small = self.problem.cuts
        seen: dict[Variation, Tried | None] = {}

        def variations() -> Iterator[Variation]:
            yield from (Variation(largest, GIVEN, with_gradients=False), Variation(largest), Variation(small))
            yield from other_shapes(largest, small)
            if self._taken:
                yield from other_values(
                    Variation(small if small in self._taken else largest), self.pair.has_seeds
                )

        for variation in variations():
            if variation not in seen and (tried := seen.setdefault(variation, self.one(variation))):
                yield tried
                if tried.failure and tried.failure[1].status is Status.TIMEOUT:
                    return

    def one(self, variation: Variation) -> Tried | None:
        """None if there is nothing to learn from it."""
        variation = replace(variation, with_gradients=False) if self.no_gradients else variation
        if not (truth := self.reference.truth(self.setting, variation)):
            return None
        answers, own_names = self._outputs(variation, truth), {}
        if variation.call == GUARDED and any(one.status is Status.ERROR for one in _faults(answers)):
            return None  # not every kernel runs under the mode that adds the margins
        if variation.with_gradients and not _faults(answers):
            own_names = self._add_gradients(answers, variation, truth)
        verdicts = self.judge.verdicts(answers, truth)
        if any(_may_be_chance(name, one) for name, one in verdicts.items()):
            truth = self.reference.truth(self.setting, variation, _ALL_DRAWS) or truth
            verdicts = self.judge.verdicts(answers, truth)
        return Tried(variation, truth, verdicts, own_names)

    def _outputs(self, variation: Variation, truth: Truth) -> dict[str, Answer]:
        attempt, names = (
            self._ask("outputs", variation, truth.inputs),
            [n for n in truth.values if n.startswith("output")],
        )
        if isinstance(attempt, NoResult):
            if attempt.status is Status.ERROR and variation.shape not in self._taken:
                if needs_a_gpu(attempt.message, self.judge.info.platform):
                    raise without_a_gpu(self.pair.name, attempt.message)
                if variation.shape != self.problem.given:
                    attempt = NoResult(Status.UNSUPPORTED, shorten(one_line(attempt.message), 200))
            return dict.fromkeys(names, attempt)
        if list(attempt.results) != names:
            own = ", ".join(attempt.results) or "no tensor"
            raise BadInput(
                f"{self.pair.name}: it returns {own}, and the reference {', '.join(names)}; return the same"
            )
        self._taken.add(variation.shape)
        self.has_other_weights = bool(attempt.weights) and not {*attempt.weights.values()} & {
            *truth.weights.values()
        }
        return dict(attempt.results)

    def _add_gradients(
        self, answers: dict[str, Answer], variation: Variation, truth: Truth
    ) -> dict[str, str]:
        attempt = self._ask("its_gradients", variation, truth.inputs)
        if isinstance(attempt, NoResult) and attempt.status is not Status.ERROR:
            answers |= dict.fromkeys([name for name in truth.values if name not in answers][:1], attempt)
            return {}
        names = (
            {}
            if isinstance(attempt, NoResult)
            else {b: a for a, b in under_the_references_names(attempt, truth)}
        )
        answers |= {theirs: attempt.results[own] for theirs, own in names.items()}
        if not names and self._taken == {variation.shape}:
            raised = (
                f"its backward raises {shorten(one_line(attempt.message), 100)}"
                if isinstance(attempt, NoResult)
                else ""
            )
            self.no_gradients = raised or "it has no gradients"
        return names

    def uses_torch_convolution(self, tried: Tried) -> bool | None:
        answer = self._ask("uses_torch_convolution", tried.truth.inputs)
        return None if isinstance(answer, NoResult) else bool(answer)

    def smallest(self, failing: Tried) -> tuple[Tried, bool]:
        """It also tells whether that fails as the first call of a fresh process."""
        assert failing.failure
        (name, first), deadline = failing.failure, time.monotonic() + _SECONDS_TO_SHRINK

        def fails_too(variation: Variation) -> Tried | None:
            tried = self.one(variation) if time.monotonic() < deadline else None
            verdict = tried.verdicts.get(name) if tried else None
            return (
                tried if verdict and (verdict.status, verdict.cause) == (first.status, first.cause) else None
            )

        best = replace(
            failing, variation=replace(failing.variation, with_gradients=not name.startswith("output"))
        )
        for axis in (0, *range(2, len(best.variation.shape))):
            best = next(filter(None, map(fails_too, smaller(best.variation, axis))), best)
        for plainer in ({"call": ""}, {"seed": 0}, {"values": SIGNED}, {"values": GIVEN}):
            best = fails_too(replace(best.variation, **plainer)) or best
        self.process.stop()
        alone = self.one(best.variation) if first.status is not Status.TIMEOUT else best
        return (best if best.failure else failing), bool(alone and alone.failure)


def _load(pair: Pair, _: object) -> dict[str, str]:
    hashes = pair.hashes()
    pair.solution(0)
    return hashes


def _faults(answers: dict[str, Answer]) -> list[NoResult]:
    return [one for one in answers.values() if isinstance(one, NoResult)]


def _may_be_chance(name: str, verdict: Verdict) -> bool:
    """One run with noise may have missed a kink that the solution's rounding has crossed."""
    is_far = (verdict.relative_error or 0) > 0.25 and (verdict.elements or 0) > 256
    return (
        verdict.failed
        and not is_far
        and any(one.fact in (Fact.WRONG, Fact.IMPRECISE) for one in verdict.notes)
    )
