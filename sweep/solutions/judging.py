"""From a solution's results to verdicts."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from math import inf

import numpy as np

from sweep.judge.diff import Tolerance, compare, digest, nan_to_inf
from sweep.judge.verdict import fails
from sweep.judge.whole import Distance, noise_of
from sweep.model.dtypes import DTYPES, FLOAT32
from sweep.model.job import Answer, Computed, DeviceInfo, NoResult, count_poison
from sweep.model.notes import CHANGED_OPERANDS, STRAY_WRITE, Fact
from sweep.model.verdict import Status, Verdict
from sweep.solutions.messages import Attempt, Truth

GRADIENT = "gradient of "
# The share of the error allowed in bfloat16 up to which a result is only `imprecise`.
_NARROW = 1 / 4


def under_the_references_names(attempt: Attempt, truth: Truth) -> Iterator[tuple[str, str]]:
    """Each of the solution's gradients with the reference's name for it. Parameters go by their values."""
    for own in attempt.results:
        name = own.removeprefix(GRADIENT)
        alike = [other for other, values in truth.weights.items() if values == attempt.weights.get(name)]
        theirs = GRADIENT + (alike[0] if len(alike) == 1 else name)
        if theirs in truth.values and (name not in attempt.weights or name in alike or len(alike) == 1):
            yield own, theirs


@dataclass(frozen=True)
class Judge:
    label: str
    info: DeviceInfo
    tolerance: Tolerance
    strict: bool

    def verdicts(self, answers: Mapping[str, Answer], truth: Truth) -> dict[str, Verdict]:
        """By the names of the results. Each stands as the tensor of a case that it is most like."""
        found = {}
        for name, answer in answers.items():
            tensor = "grad_bias" if name.endswith("bias") and truth.case.bias else "grad_weight"
            tensor = "grad_input" if name.startswith(f"{GRADIENT}input ") else tensor
            verdict = Verdict(truth.case, self.label, self.info.platform, "output", Status.EXACT)
            verdict = self._judged(
                verdict._replace(tensor=tensor) if GRADIENT in name else verdict, answer, name, truth
            )
            notes = (
                (Fact.CALLED(how=f"in the {name}"), *verdict.notes)
                if name != "output" and verdict.notes
                else verdict.notes
            )
            found[name] = verdict.revised(
                notes=notes, failed=fails(verdict.status, truth.case.dtype, self.info, self.strict)
            )
        return found

    def _judged(self, verdict: Verdict, answer: Answer, name: str, truth: Truth) -> Verdict:
        if isinstance(answer, NoResult):
            return verdict.revised(Fact.SAID(text=answer.message), status=answer.status, cause=answer.cause)
        wanted, dtype = truth.values[name], truth.dtypes[name]
        if answer.values.shape != wanted.shape:
            note = Fact.WRONG_SHAPE(actual=list(answer.values.shape), expected=list(wanted.shape))
            return verdict.revised(note, status=Status.WRONG_SHAPE, cause="shape")
        if answer.dtype != dtype:
            note = Fact.WRONG_DTYPE(actual=answer.dtype, expected=dtype)
            return verdict.revised(note, status=Status.WRONG_SHAPE, cause="dtype")
        verdict = self._by_values(verdict, answer, name, truth)
        changed = [
            one for one in answer.changed_operands if not (truth.changes_its_inputs and "input " in one)
        ]
        if changed:
            note, cause = Fact.CHANGED_OPERANDS(roles=", ".join(changed)), CHANGED_OPERANDS
        elif answer.strayed:
            note, cause = Fact.STRAYED(where=answer.strayed), STRAY_WRITE
        else:
            return verdict
        return verdict.revised(notes=(note, *verdict.notes), status=Status.WRONG, cause=cause)

    @np.errstate(all="ignore")
    def _by_values(self, verdict: Verdict, answer: Computed, name: str, truth: Truth) -> Verdict:
        actual, wanted, allowed = answer.values, truth.values[name], truth.allowed[name]
        dtype, distance, size = (
            DTYPES.get(answer.dtype, FLOAT32),
            Distance.between(actual, wanted),
            Distance.of(wanted),
        )
        diff, ratio = compare(actual, dtype.round(wanted), self.tolerance, dtype), distance.over(allowed)
        relative = distance.rms / size.rms if size.rms else inf if distance.rms else 0
        verdict = verdict.revised(
            **vars(diff),
            elements=actual.size,
            digest=digest(actual),
            error_ratio=ratio,
            relative_error=relative,
        )
        if not (diff.n_over_tolerance if self.tolerance.decides else ratio > 1):
            status, is_weak = Status.CLOSE if diff.n_diff else Status.EXACT, allowed.rms > size.rms > 0
            return verdict.revised(*[Fact.WIDE_BOUND()] * is_weak, status=status, weak=is_weak)
        errors = nan_to_inf(np.abs(actual - wanted))
        place = np.unravel_index(errors.argmax(), errors.shape)
        is_narrow = ratio <= _NARROW * noise_of(["bfloat16"]) / noise_of([truth.case.dtype])
        status, fact = (Status.IMPRECISE, Fact.IMPRECISE) if is_narrow else (Status.WRONG, Fact.WRONG)
        count = int(np.count_nonzero(errors > allowed.largest) or np.count_nonzero(errors > allowed.rms))
        if self.tolerance.decides:
            status, fact, count = Status.WRONG, Fact.OVER_TOLERANCE, diff.n_over_tolerance
        index, got, right = str(list(map(int, place))), actual[place], np.float32(wanted[place])
        notes = [fact(count=count, total=actual.size, index=index, actual=got, expected=right)]
        if unwritten := count_poison(actual):
            notes.append(Fact.NEVER_WRITTEN(count=unwritten))
        worst = {"worst_index": index, "worst_actual": float(got), "worst_expected": float(right)}
        return verdict.revised(*notes, status=status, **worst)
