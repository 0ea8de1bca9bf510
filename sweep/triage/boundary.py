"""Learning where a failure ends, by trying new cases on both sides of a rule and learning it again."""

import time
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from sweep.cases import neighbours
from sweep.cases.expression import Expression
from sweep.cases.stable_random import StableRandom
from sweep.model.case import Case
from sweep.runner.check import Checked
from sweep.runner.further import takes_further_calls
from sweep.store.findings import RuleFit
from sweep.triage.columns import Columns, expression_of, frame_of
from sweep.triage.probe import GRACE_SECONDS, Prober
from sweep.triage.rules import Rule, fit_of, learn_with_probes
from sweep.triage.trial import Trial

_ROUNDS = 3
_CASES_A_ROUND = 280
_TRIES_FOR_A_STEP = 20
_USUAL_WORK = 30_000


@dataclass
class Boundary:
    rule: Rule
    # On cases that it was not learnt from: half inside it, and half one change outside.
    tested: RuleFit | None = None
    failing: list[Case] = field(default_factory=list)


class Explorer:
    def __init__(
        self,
        prober: Prober,
        trial: Trial,
        rows: pd.DataFrame,
        avoid: Callable[[Case], bool],
        wide: bool = False,
    ) -> None:
        """`rows` are the run's cases, with `failing`."""
        self._prober = prober
        self._trial = trial
        self._rows = rows
        self._avoid = avoid
        self._wide = wide
        self._rng = StableRandom(f"{trial.case.line} wide" if wide else trial.case.line)
        self._most_work = max(_USUAL_WORK, 6 * neighbours.work_of(trial.case))
        # Whether each case showed the symptom; None where it tells nothing, as when it failed otherwise.
        self._seen: dict[Case, bool | None] = {trial.case: True}

    def explore(self, seen: Iterable[Checked], starts: Sequence[Case], seconds: float) -> Boundary:
        """`starts` are failing cases of the run."""
        for checked in seen:
            self._note(checked.job.planned, checked)
        share = seconds / (_ROUNDS + 2)
        self._try(self._rng.shuffled(list(neighbours.along_each_key(self._trial.case))), share)
        rule = self._learn()
        for rounds_left in reversed(range(_ROUNDS + 1)):
            new = self._frame(self._try(self._both_sides(rule, starts), share))
            tested = fit_of(Columns(new)[str(rule)], new["failing"].to_numpy(bool)) if len(new) else None
            # A rule that new cases leave as it was has passed its test.
            if not rounds_left or (better := self._learn()) == rule:
                break
            rule = better
        return Boundary(rule, tested, self._inside(rule, []))

    def _learn(self) -> Rule:
        return learn_with_probes(self._rows, self._frame(self._seen), self._trial.case, self._wide)

    def _frame(self, cases: Iterable[Case]) -> pd.DataFrame:
        cases = [case for case in cases if self._seen[case] is not None]
        return frame_of(cases).assign(failing=np.array([self._seen[case] for case in cases], bool))

    def _note(self, case: Case, checked: Checked) -> None:
        is_a_pass = checked.verdict.passed and (not self._trial.signature.call or takes_further_calls(case))
        self._seen[case] = self._trial.shows_in(checked) or (False if is_a_pass else None)

    def _is_new(self, case: Case) -> bool:
        wanted = case not in self._seen and self._trial.tensor in case.tensors
        return wanted and neighbours.work_of(case) <= self._most_work and not self._avoid(case)

    def _try(self, cases: Sequence[Case], seconds: float) -> list[Case]:
        deadline, done = time.monotonic() + seconds, []
        trials = [replace(self._trial, case=case) for case in dict.fromkeys(cases) if self._is_new(case)]
        # A pack that has begun gets as long again, since splitting it after a crash takes many calls.
        with self._prober.until(deadline + max(seconds, GRACE_SECONDS)):
            for trial, checked in zip(trials, self._trial.run_each(self._prober, trials), strict=True):
                self._note(trial.case, checked)
                done.append(trial.case)
                if time.monotonic() > deadline and not len(done) % self._prober.pack_size:
                    break
        return done

    def _inside(self, rule: Rule, starts: Sequence[Case]) -> list[Case]:
        holds = expression_of(str(rule)).holds
        failing = [*(case for case, shows in self._seen.items() if shows), *starts]
        return [case for case in failing if holds(case.flat())]

    def _both_sides(self, rule: Rule, starts: Sequence[Case]) -> list[Case]:
        """The ends of random walks: every other one inside the rule, and the rest just outside it."""
        inside = [case for case in self._inside(rule, starts) if neighbours.work_of(case) <= self._most_work]
        atoms = [expression_of(atom.text) for atom in rule.atoms]

        def broken_by(case: Case) -> list[Expression]:
            keys = case.flat()
            return [atom for atom in atoms if not atom.holds(keys)]

        def step(case: Case, breaking: list[Expression], names: Collection[str] = ()) -> Case:
            for _ in range(_TRIES_FOR_A_STEP):
                near = neighbours.at_random(case, self._rng, names)
                if near and neighbours.work_of(near) <= self._most_work and broken_by(near) == breaking:
                    return near
            return case

        # A condition that is hard to break by chance is tested from the cases that have broken it.
        outside = [(case, broken_by(case)) for case in self._seen]
        cases: list[Case] = []
        for number in range(_CASES_A_ROUND):
            breaking = [self._rng.pick(atoms)] if atoms and number % 2 else []
            beside = [case for case, broken in outside if broken == breaking] if number % 4 == 3 else []
            case = self._rng.pick(beside or inside)
            for _ in range(2 + self._rng.below(5)):
                case = step(case, breaking if beside else [])
            cases.append(step(case, breaking, breaking[0].names) if breaking and not beside else case)
        return cases
