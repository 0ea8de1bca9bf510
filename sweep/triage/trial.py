"""What it takes to bring a failure on: a case, and perhaps repeats or other cases before it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from sweep.judge.operands import OperandSource, make_job
from sweep.model.case import Case
from sweep.model.job import Job
from sweep.model.line import parse_line
from sweep.model.verdict import Status
from sweep.runner.blame import find_culprit
from sweep.runner.check import Checked
from sweep.triage.probe import Prober

_TRIES_ALONE = 4
_REPEATS = 32
_FRESH_PROCESSES = 6
_MOST_EARLIER_CASES = 4


@dataclass(frozen=True)
class Signature:
    """What makes two failures the same symptom."""

    status: Status
    cause: str
    # The further call in which it shows, if not in a plain one.
    call: str = ""


@dataclass(frozen=True)
class Trial:
    case: Case
    tensor: str
    signature: Signature
    # Run first, in the same process.
    earlier: tuple[Case, ...] = ()
    # How many fresh processes get how many calls each. With none, any process will do.
    processes: int = 0
    repeats: int = 1
    # The case with its operands, where those are the user's own.
    own: Job | None = field(default=None, compare=False)

    @property
    def is_flaky(self) -> bool:
        return self.processes * self.repeats > 1 or self.repeats > 1

    def run(self, prober: Prober, make: OperandSource = make_job) -> Checked:
        """The first call that shows the symptom, or else one that fails otherwise, or the last."""
        seen: list[Checked] = []
        make = (lambda _: own) if (own := self.own) else make
        for _ in range(max(self.processes, 1)):
            if self.processes:
                prober.refresh([make(case) for case in self.earlier])
            for checked in prober.look([self.case] * self.repeats, self.tensor, make, self.signature.call):
                seen.append(checked)
                if self.shows_in(checked):
                    return checked
                if checked.verdict.failed:
                    break
        return next((one for one in reversed(seen) if one.verdict.failed), seen[-1])

    def shows_in(self, checked: Checked) -> bool:
        row = checked.verdict
        return row.failed and Signature(row.status, row.cause, row.failed_call) == self.signature

    def run_each(self, prober: Prober, trials: Sequence["Trial"]) -> Iterator[Checked]:
        """Trials like this one, packed where nothing stands against that."""
        if self.processes or self.is_flaky or self.own:
            return (trial.run(prober) for trial in trials)
        return prober.look([trial.case for trial in trials], self.tensor, call=self.signature.call)

    def afresh(self) -> "Trial":
        return replace(self, processes=max(self.processes, 1))

    def sometimes(self) -> "Trial":
        return replace(self, processes=_FRESH_PROCESSES, repeats=_REPEATS // 8)


def reproduce(
    prober: Prober, trial: Trial, row: Any, ran_before: Callable[[], list[Case]], deadline: float
) -> Trial | None:
    """The plainest conditions under which a stored row fails again. `ran_before` gives what ran before it."""

    def shows(one: Trial) -> bool:
        checked = one.run(prober)
        # Only the first try gets the run's time limit: a bug that corrupts memory may hang in any other.
        prober.lose_patience(least=2)
        return trial.shows_in(checked)

    if row["breaks_case"]:
        case = parse_line(row["breaks_case"])
        blamed = replace(trial.afresh(), case=case, tensor=case.tensors[-1], earlier=(trial.case,))
        return blamed if shows(blamed) else None
    alone = [shows(trial.afresh())]
    with prober.until(deadline):
        return _under_any_conditions(trial, row, ran_before, shows, alone)
    return trial if all(alone) else trial.sometimes() if any(alone) else None


def _under_any_conditions(
    trial: Trial,
    row: Any,
    ran_before: Callable[[], list[Case]],
    shows: Callable[[Trial], bool],
    alone: list[bool],
) -> Trial | None:
    """It adds to `alone` whether each try in a fresh process showed the failure."""
    # A row that is not unstable has failed twice already, and every try at a hang is slow.
    doubtful = not alone[0] or row["unstable"]
    for _ in range(_TRIES_ALONE - 1 if doubtful else 1):
        alone.append(shows(trial.afresh()))
    if all(alone):
        return trial
    if not any(alone) and shows(replace(trial.afresh(), repeats=_REPEATS)):
        return replace(trial, repeats=_REPEATS)
    sometimes = trial.sometimes()
    if any(alone):
        return sometimes

    def after(earlier: Sequence[Case]) -> Trial:
        return replace(trial.afresh(), earlier=tuple(earlier))

    suspects, first_suffices = find_culprit(ran_before(), lambda earlier: shows(after(earlier)))
    if first_suffices or (0 < len(suspects) <= _MOST_EARLIER_CASES and shows(after(suspects))):
        return after(suspects[:1] if first_suffices else suspects)
    return sometimes if shows(sometimes) else None
