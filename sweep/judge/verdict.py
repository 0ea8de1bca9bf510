"""The verdict on one tensor."""

from collections.abc import Sequence
from dataclasses import replace
from math import inf, isfinite, isnan, prod, sqrt
from typing import Any

import numpy as np

from sweep.judge.bounds import Scan, bounds_of, is_decisive, scan_errors
from sweep.judge.diff import Diff, Tolerance, compare, digest, parts
from sweep.judge.lean import LEAST_ERRORS, one_sided_rounding
from sweep.judge.mistakes import find_reordering
from sweep.judge.narrow import lost_digits, may_lose_digits, unlike_rounding
from sweep.judge.operands import fits_whole, thinning_of
from sweep.judge.projection import can_project, is_exact_by_projection
from sweep.judge.reference import Expected
from sweep.judge.rerun import SUMMED_OVER_POSITIONS
from sweep.model.dtypes import BFLOAT16, DTYPES, FLOAT32, QUANTIZED_DTYPES, Dtype
from sweep.model.job import Answer, Array, Computed, DeviceInfo, NoResult, count_poison
from sweep.model.notes import (
    CHANGED_OPERANDS,
    LOST_DIGITS,
    NAN_ACROSS_GROUPS,
    ONE_SIDED,
    STRAY_WRITE,
    SUM_OVERFLOW,
    Fact,
    Note,
)
from sweep.model.roles import FACTORS
from sweep.model.verdict import ALWAYS_FAILING, Status, Verdict

# If fewer channels than this keep a position on average, too many positions are kept by none.
_CHANNELS_A_POSITION = 4
_NO_DIFF = {**vars(Diff()), "error_ratio": 0.0}


_DOUBTS = (Fact.WIDE_BOUND, Fact.MOSTLY_ZERO, Fact.FEW_POSITIONS, Fact.NOTHING_FINITE)


def judge(answer: Answer, expected: Expected, tolerance: Tolerance) -> Verdict:
    """The verdict names no device yet, so it does not say whether the tensor fails the run."""
    if isinstance(answer, NoResult):
        return _verdict(expected, answer.status, Fact.SAID(text=answer.message), cause=answer.cause)
    for role, reached in expected.job.too_large.items():
        if role in (*FACTORS[expected.tensor], *expected.job.case.addends(expected.tensor)):
            note = Fact.OPERAND_OVERFLOWS(role=role, dtype=expected.dtype.name, reached=reached)
            return _verdict(expected, Status.OVERFLOW, note)
    if _is_plainly_exact(answer, expected):
        return _exact(expected, answer.values, digest=digest(answer.values, has_nan=False))
    by_values = _judge_nonfinite if expected.has_nonfinite else _judge_values
    verdict = _judge_form(answer, expected) or by_values(answer.values, expected, tolerance)
    verdict = verdict.revised(digest=digest(answer.values))
    if verdict.status is Status.WRONG and (unwritten := _never_written(answer.values, expected)):
        verdict = verdict.revised(Fact.NEVER_WRITTEN(count=unwritten))
    if answer.changed_operands:
        note, cause = Fact.CHANGED_OPERANDS(roles=", ".join(answer.changed_operands)), CHANGED_OPERANDS
    elif answer.strayed:
        note, cause = Fact.STRAYED(where=answer.strayed), STRAY_WRITE
    else:
        return verdict
    notes = (note, *verdict.notes_without(*_DOUBTS))
    return verdict.revised(status=Status.WRONG, notes=notes, cause=cause, weak=False)


def _verdict(expected: Expected, status: Status, *notes: Note, **fields: Any) -> Verdict:
    return Verdict(expected.job.planned, "", "", expected.tensor, status, notes=notes, **fields)


def _exact(expected: Expected, actual: Array, **fields: Any) -> Verdict:
    # The result may equal the rounded reference and still be off from the true one.
    fields["relative_error"] = 0.0 if expected.job.case.source.whole else _relative_error(actual, expected)
    verdict = _verdict(expected, Status.EXACT, elements=actual.size, **_NO_DIFF, **fields)
    return _doubted(verdict, _thinning_doubt(expected))


def _doubted(verdict: Verdict, doubt: Fact | None) -> Verdict:
    """`doubt` says why the operands could have hidden a bug, if they could."""
    return verdict.revised(doubt(), notes=verdict.notes_without(*_DOUBTS), weak=True) if doubt else verdict


def _never_written(actual: Array, expected: Expected) -> int:
    # PyTorch rounds any NaN to bfloat16 as the very bits that fresh memory is filled with.
    return 0 if expected.has_nonfinite and expected.dtype is BFLOAT16 else count_poison(actual)


def _is_plainly_exact(answer: Computed, expected: Expected) -> bool:
    """A short way to the usual verdict."""
    if (answer.dtype, answer.values.shape) != (expected.dtype.name, expected.shape):
        return False
    if answer.changed_operands or answer.strayed or expected.has_nonfinite or _overflows(expected):
        return False
    if can_project(expected) and is_exact_by_projection(answer.values, expected):
        return True
    return not np.count_nonzero(answer.values != expected.rounded)


def fails(status: Status, dtype: str, device: DeviceInfo, strict: bool) -> bool:
    """Whether a tensor with this status fails the run."""
    if status is not Status.IMPRECISE:
        return status in ALWAYS_FAILING
    is_narrow = DTYPES[dtype].is_half or dtype in QUANTIZED_DTYPES
    return strict or not (is_narrow or (dtype == FLOAT32.name and device.narrow_float32))


def if_held_in(narrow: Dtype, verdict: Verdict, answer: Answer, expected: Expected) -> Verdict:
    """For a library that keeps a float32 result in a narrow type, which rounds even whole numbers."""
    first = verdict.notes[0] if verdict.notes else Fact.SAID()
    if first.fact is not Fact.WRONG or expected.dtype is not FLOAT32 or not isinstance(answer, Computed):
        return verdict
    is_rounded = np.abs(answer.values - expected.values) <= narrow.unit * np.abs(expected.values)
    if (
        judge(
            replace(answer, values=np.where(is_rounded, expected.rounded, answer.values)),
            expected,
            Tolerance(),
        ).status
        in ALWAYS_FAILING
    ):
        return verdict
    return verdict.revised(status=Status.IMPRECISE, notes=(Fact.IMPRECISE(**first.details),), cause="")


def _judge_form(answer: Computed, expected: Expected) -> Verdict | None:
    shape, dtype = expected.shape, expected.dtype.name
    if answer.values.shape != shape:
        notes = [Fact.WRONG_SHAPE(actual=list(answer.values.shape), expected=list(shape))]
        if order := find_reordering(answer.values, expected):
            notes.append(Fact.REORDERED(order=order))
        return _verdict(expected, Status.WRONG_SHAPE, *notes, cause="shape")
    if answer.dtype != dtype:
        note = Fact.WRONG_DTYPE(actual=answer.dtype, expected=dtype)
        return _verdict(expected, Status.WRONG_SHAPE, note, cause="dtype")
    return None


def _overflows(expected: Expected) -> bool:
    """Whether a result of the user's own tensors does not fit its dtype."""
    return expected.is_arbitrary and not np.isfinite(expected.rounded).all()


def _judge_values(actual: Array, expected: Expected, tolerance: Tolerance) -> Verdict:
    if not _overflows(expected):
        return _judge_errors(actual, expected, tolerance)
    # A device may give an infinity, a NaN or the largest number. It answers for the other elements.
    dtype, past = expected.dtype, ~np.isfinite(expected.rounded)
    in_range = np.abs(actual) < dtype.largest
    verdict = _judge_errors(np.where(in_range, actual, expected.rounded), expected, tolerance)
    note = Fact.LAYER_OVERFLOWS(
        dtype=dtype.name,
        count=int(np.count_nonzero(past)),
        total=past.size,
        largest=dtype.largest,
        reached=np.abs(expected.values[past]).max(),
    )
    if verdict.status is Status.WRONG:
        return verdict.revised(note)
    return verdict.revised(status=Status.OVERFLOW, notes=(note,), weak=False, relative_error=np.inf)


def _judge_nonfinite(actual: Array, expected: Expected, tolerance: Tolerance) -> Verdict:
    taint, finite = expected.taint, np.isfinite(actual)
    excused, lost = taint.allowed & ~finite, taint.required & finite
    # Put a NaN where one was lost, so that the comparison finds that element wrong.
    judged = np.where(excused, expected.rounded, np.where(lost, actual.dtype.type(np.nan), actual))
    verdict = _judge_values(judged, expected, tolerance)
    if lost.any():
        index = np.unravel_index(lost.argmax(), lost.shape)
        worst, count = _worst(index, np.nan, actual[index]), int(np.count_nonzero(lost))
        note = Fact.LOST(count=count, total=actual.size, index=worst["worst_index"], actual=actual[index])
        verdict = verdict.revised(notes=(note,), **worst)
    if leaked := int(np.count_nonzero(~finite & ~taint.allowed & np.isfinite(expected.rounded))):
        is_written = not (lost.any() or _never_written(actual, expected))
        if is_written and _only_crossed(judged, expected, tolerance):
            verdict = verdict.revised(notes=(Fact.CROSSED_GROUPS(), *verdict.notes), cause=NAN_ACROSS_GROUPS)
        verdict = verdict.revised(notes=(Fact.LEAKED(elements=leaked), *verdict.notes))
    if spread := int(np.count_nonzero(excused & ~taint.required)):
        verdict = verdict.revised(
            Fact.SPREAD(more_elements=spread),
            status=Status.CLOSE if verdict.status is Status.EXACT else verdict.status,
            n_diff=(verdict.n_diff or 0) + spread,
        )
    return _doubted(verdict, Fact.NOTHING_FINITE if actual.size and excused.all() else None)


def _only_crossed(actual: Array, expected: Expected, tolerance: Tolerance) -> bool:
    """Whether the tensor is right but for NaNs that one dense op over all the groups would make."""
    job, (activation, *others) = expected.job, FACTORS[expected.tensor]
    if job.case.groups == 1 or others != ["weight"]:
        return False
    marks = ~np.isfinite(job.operands[activation])
    samples = marks.any(tuple(range(1, marks.ndim)), keepdims=True)
    rest = np.where(samples & np.isnan(actual), expected.rounded, actual)
    return _judge_values(rest, expected, tolerance).status is not Status.WRONG


def _worst(index: Sequence[Any], expected: float, actual: float) -> dict[str, Any]:
    return {
        "worst_index": str([int(position) for position in index]),
        "worst_expected": float(expected),
        "worst_actual": float(actual),
    }


def _judge_errors(actual: Array, expected: Expected, tolerance: Tolerance) -> Verdict:
    diff = compare(actual, expected.rounded, tolerance, expected.dtype, expected.step)
    if not diff.n_diff:
        return _exact(expected, actual)

    scan = scan_errors(actual, expected)
    index = np.unravel_index(scan.worst_at, actual.shape)
    figures = vars(diff) | _worst(index, expected.rounded[index], actual[index])
    figures["relative_error"] = _relative_error(actual, expected)
    verdict = _verdict(expected, Status.CLOSE, elements=actual.size, error_ratio=scan.worst_ratio, **figures)

    def errors(status: Status, fact: Fact, count: int) -> Verdict:
        worst = {"index": verdict.worst_index, "actual": actual[index], "expected": expected.rounded[index]}
        return verdict.revised(fact(count=count, total=actual.size, **worst), status=status)

    if tolerance.decides:
        over = diff.n_over_tolerance
        return errors(Status.WRONG, Fact.OVER_TOLERANCE, over) if over else verdict
    garbage = None if scan.past_narrow else _why_garbage(actual, expected, scan, figures["relative_error"])
    if scan.past_narrow or garbage:
        wrong = errors(Status.WRONG, Fact.WRONG, scan.past_close or diff.n_diff)
        if garbage:
            wrong = wrong.revised(garbage, cause=LOST_DIGITS)
        elif bias := _bias_at_the_limit(expected, index):
            wrong = wrong.revised(Fact.SUM_OVERFLOWS(channel=index[1], bias=bias), cause=SUM_OVERFLOW)
        return wrong if actual.any() else wrong.revised(Fact.ALL_ZERO())
    if lean := diff.n_diff >= LEAST_ERRORS and one_sided_rounding(actual, expected):
        return verdict.revised(lean, status=Status.WRONG, cause=ONE_SIDED)
    if scan.past_close:
        verdict = errors(Status.IMPRECISE, Fact.IMPRECISE, scan.past_close)
    hides_a_term = scan.close_total > 0.5 * scan.sums_total / max(expected.terms, 1)
    # One huge value of the user's widens the bound of its whole plane, which the totals do not show.
    hides_a_term |= expected.is_arbitrary and scan.as_large_as_a_term > 0
    hides_a_term &= not expected.job.case.is_quantized  # only a tie is `close` there
    if is_decisive(expected):
        return _doubted(verdict, _thinning_doubt(expected))
    return _doubted(verdict, Fact.WIDE_BOUND if scan.past_close or hides_a_term else None)


def _bias_at_the_limit(expected: Expected, index: Sequence[Any]) -> int:
    """A quantizer gives a channel whose weights are nearly zero a bias that only just fits."""
    case = expected.job.case
    bias = int(expected.operands["bias"][index[1]]) if case.is_quantized and case.bias else 0
    return bias if abs(bias) > max(2**31 - expected.terms * 2**15, 2**30) else 0


@np.errstate(all="ignore")
def _relative_error(actual: Array, expected: Expected) -> float:
    """The norm of the errors as a share of that of the values. Quantized values count from their zero."""
    is_quantized, squares = expected.job.case.is_quantized, np.zeros(2)
    flat = [array.reshape(-1) for array in (actual, expected.values, expected.rounded)]
    for part in parts(actual.size):
        got, wanted, rounded = (array[part] for array in flat)
        errors = got - wanted
        if is_quantized:
            errors *= got != rounded
            wanted = wanted - expected.operands["output_zero_point"].item()
        elif not isfinite(errors.sum()):
            errors[got == rounded] = 0
        errors, wanted = errors / expected.steps(part), wanted / expected.steps(part)
        squares += errors @ errors, wanted @ wanted
    share = sqrt(squares[0] / squares[1]) if squares[0] else 0.0
    return inf if isnan(share) else share


def _why_garbage(actual: Array, expected: Expected, scan: Scan, relative_error: float) -> Note | None:
    """The tensor lies within its bounds, which are tight enough for exact sums and for int8."""
    if scan.overflows:
        return Fact.OVERFLOW(elements=scan.overflows)
    if is_decisive(expected) or expected.job.case.is_quantized:
        return None
    lost = (
        lost_digits(actual, expected)
        if not scan.is_finite or may_lose_digits(expected, relative_error)
        else None
    )
    # A curve bends the errors of a sum, so that neither their size nor their signs are those of rounding.
    if lost or not scan.past_close or expected.job.case.is_curved:
        return lost
    close = bounds_of(expected, slice(0, actual.size)).close
    return unlike_rounding(actual, expected, close.reshape(actual.shape))


def _thinning_doubt(expected: Expected) -> Fact | None:
    case = expected.job.case
    if not case.batch or fits_whole(case) or case.fill == "zeros":
        return None
    thinning = thinning_of(case)
    if max(thinning.values()) == 1:
        return None
    if 2 * np.count_nonzero(expected.sums) < expected.sums.size:
        return Fact.MOSTLY_ZERO
    # A channel of the input that keeps no value takes its weights out of the check.
    if case.is_quantized and thinning["input"] * _CHANNELS_A_POSITION > case.batch * prod(case.size):
        return Fact.FEW_POSITIONS
    if expected.tensor in SUMMED_OVER_POSITIONS:
        for role in FACTORS[expected.tensor]:
            if thinning[role] > max(1, case.shapes[role][1] / _CHANNELS_A_POSITION):
                return Fact.FEW_POSITIONS
    return None
