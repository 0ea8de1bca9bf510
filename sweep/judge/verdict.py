"""The verdict on one tensor."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np

from sweep.judge.bounds import Scan, bounds_of, is_decisive, scan_errors
from sweep.judge.diff import Diff, Tolerance, compare, digest
from sweep.judge.dtypes import BFLOAT16, FLOAT32, FORMATS
from sweep.judge.mistakes import find_reordering
from sweep.judge.narrow import lost_digits, unlike_rounding
from sweep.judge.operands import fits_whole, thinning_of
from sweep.judge.reference import Expected
from sweep.judge.rerun import SUMMED_OVER_POSITIONS
from sweep.model.job import Answer, Array, Computed, DeviceInfo, NoResult, count_poison
from sweep.model.notes import CHANGED_OPERANDS, LOST_DIGITS, NAN_ACROSS_GROUPS, STRAY_WRITE, Fact, Note
from sweep.model.row import ALWAYS_FAILING, Status
from sweep.model.tensors import FACTORS, QUANTIZED_DTYPES

# If fewer channels than this keep a position on average, too many positions are kept by none.
_CHANNELS_A_POSITION = 4
_NO_DIFF = {**vars(Diff()), "error_ratio": 0.0}


@dataclass
class Verdict:
    status: Status
    notes: list[Note] = field(default_factory=list)
    # Columns of the row, by name.
    figures: dict[str, Any] = field(default_factory=dict)
    # Why these operands could have hidden a bug, if they could.
    doubt: Fact | None = None


def judge(answer: Answer, expected: Expected, tolerance: Tolerance) -> Verdict:
    if isinstance(answer, NoResult):
        return Verdict(answer.status, [Fact.SAID(text=answer.message)], {"cause": answer.cause})
    if _is_plainly_exact(answer, expected):
        figures = {**_NO_DIFF, "elements": answer.values.size, "digest": digest(answer.values, has_nan=False)}
        return Verdict(Status.EXACT, [], figures, _thinning_doubt(expected))
    by_values = _judge_nonfinite if expected.has_nonfinite else _judge_values
    verdict = _judge_form(answer, expected) or by_values(answer.values, expected, tolerance)
    if verdict.status is Status.WRONG and (unwritten := _never_written(answer.values, expected)):
        verdict.notes.append(Fact.NEVER_WRITTEN(count=unwritten))
    verdict.figures["digest"] = digest(answer.values)
    if answer.changed_operands:
        notes = [Fact.CHANGED_OPERANDS(roles=", ".join(answer.changed_operands)), *verdict.notes]
        return Verdict(Status.WRONG, notes, verdict.figures | {"cause": CHANGED_OPERANDS})
    if answer.overwrote:
        notes = [Fact.OVERWROTE(case=answer.overwrote), *verdict.notes]
        return Verdict(Status.WRONG, notes, verdict.figures | {"cause": STRAY_WRITE})
    return verdict


def _never_written(actual: Array, expected: Expected) -> int:
    # PyTorch rounds any NaN to bfloat16 as the very bits that fresh memory is filled with.
    return 0 if expected.has_nonfinite and expected.format is BFLOAT16 else count_poison(actual)


def _is_plainly_exact(answer: Computed, expected: Expected) -> bool:
    """A short way to the usual verdict."""
    return (
        answer.dtype == expected.format.name
        and not (
            answer.changed_operands or answer.overwrote or expected.has_nonfinite or _overflows(expected)
        )
        and answer.values.shape == expected.rounded.shape
        and not np.count_nonzero(answer.values != expected.rounded)
    )


def fails(status: Status, dtype: str, device: DeviceInfo, strict: bool) -> bool:
    """Whether a tensor with this status fails the run."""
    if status is not Status.IMPRECISE:
        return status in ALWAYS_FAILING
    is_narrow = FORMATS[dtype].is_half or dtype in QUANTIZED_DTYPES
    return strict or not (is_narrow or (dtype == FLOAT32.name and device.narrow_float32))


def _judge_form(answer: Computed, expected: Expected) -> Verdict | None:
    shape, dtype = expected.shape, expected.format.name
    if answer.values.shape != shape:
        notes = [Fact.WRONG_SHAPE(actual=list(answer.values.shape), expected=list(shape))]
        if order := find_reordering(answer.values, expected):
            notes.append(Fact.REORDERED(order=order))
        return Verdict(Status.WRONG_SHAPE, notes, {"cause": "shape"})
    if answer.dtype != dtype:
        return Verdict(
            Status.WRONG_SHAPE, [Fact.WRONG_DTYPE(actual=answer.dtype, expected=dtype)], {"cause": "dtype"}
        )
    return None


def _overflows(expected: Expected) -> bool:
    """Whether a result of the user's own tensors does not fit its dtype."""
    return expected.is_arbitrary and not np.isfinite(expected.rounded).all()


def _judge_values(actual: Array, expected: Expected, tolerance: Tolerance) -> Verdict:
    if not _overflows(expected):
        return _judge_errors(actual, expected, tolerance)
    # A device may give an infinity, a NaN or the largest number. It answers for the other elements.
    format, past = expected.format, ~np.isfinite(expected.rounded)
    in_range = np.abs(actual) < format.largest
    verdict = _judge_errors(np.where(in_range, actual, expected.rounded), expected, tolerance)
    note = Fact.LAYER_OVERFLOWS(
        dtype=format.name,
        count=int(np.count_nonzero(past)),
        total=past.size,
        largest=format.largest,
        reached=np.abs(expected.values[past]).max(),
    )
    if verdict.status is Status.WRONG:
        return Verdict(Status.WRONG, [*verdict.notes, note], verdict.figures)
    return Verdict(Status.OVERFLOW, [note], verdict.figures)


def _judge_nonfinite(actual: Array, expected: Expected, tolerance: Tolerance) -> Verdict:
    taint, finite = expected.taint, np.isfinite(actual)
    excused, lost = taint.allowed & ~finite, taint.required & finite
    # Put a NaN where one was lost, so that the comparison finds that element wrong.
    judged = np.where(excused, expected.rounded, np.where(lost, actual.dtype.type(np.nan), actual))
    verdict = _judge_values(judged, expected, tolerance)
    if lost.any():
        index = np.unravel_index(lost.argmax(), lost.shape)
        verdict.figures.update(_worst(index, np.nan, actual[index]))
        count, place = int(np.count_nonzero(lost)), verdict.figures["worst_index"]
        verdict.notes = [Fact.LOST(count=count, total=actual.size, index=place, actual=actual[index])]
    if leaked := int(np.count_nonzero(~finite & ~taint.allowed & np.isfinite(expected.rounded))):
        verdict.notes.insert(0, Fact.LEAKED(elements=leaked))
        if not (lost.any() or _never_written(actual, expected)) and _only_crossed(
            judged, expected, tolerance
        ):
            verdict.notes.insert(1, Fact.CROSSED_GROUPS())
            verdict.figures["cause"] = NAN_ACROSS_GROUPS
    if spread := int(np.count_nonzero(excused & ~taint.required)):
        verdict.status = Status.CLOSE if verdict.status is Status.EXACT else verdict.status
        verdict.figures["n_diff"] += spread
        verdict.notes.append(Fact.SPREAD(more_elements=spread))
    if actual.size and excused.all():
        verdict.doubt = Fact.NOTHING_FINITE
    return verdict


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
    diff = compare(actual, expected.rounded, tolerance, expected.format)
    figures = {**vars(diff), "elements": actual.size, "error_ratio": 0.0}
    if not diff.n_diff:
        return Verdict(Status.EXACT, [], figures, _thinning_doubt(expected))

    scan = scan_errors(actual, expected)
    index = np.unravel_index(scan.worst_at, actual.shape)
    figures.update(_worst(index, expected.rounded[index], actual[index]), error_ratio=scan.worst_ratio)

    def errors(status: Status, fact: Fact, count: int, **more: Any) -> Verdict:
        worst = {
            "index": figures["worst_index"],
            "actual": actual[index],
            "expected": expected.rounded[index],
        }
        return Verdict(status, [fact(count=count, total=actual.size, **worst, **more)], figures)

    if tolerance.decides:
        if diff.n_over_tolerance:
            return errors(Status.WRONG, Fact.OVER_TOLERANCE, diff.n_over_tolerance)
        return Verdict(Status.CLOSE, [], figures)
    garbage = None if scan.past_narrow else _why_garbage(actual, expected, scan)
    if scan.past_narrow or garbage:
        verdict = errors(Status.WRONG, Fact.WRONG, scan.past_close or diff.n_diff)
        if garbage:
            verdict = Verdict(Status.WRONG, [*verdict.notes, garbage], figures | {"cause": LOST_DIGITS})
        if not actual.any():
            verdict.notes.append(Fact.ALL_ZERO())
        return verdict

    verdict = Verdict(Status.CLOSE, [], figures)
    if scan.past_close:
        verdict = errors(Status.IMPRECISE, Fact.IMPRECISE, scan.past_close)
    hides_a_term = scan.close_total > 0.5 * scan.sums_total / max(expected.terms, 1)
    # One huge value of the user's widens the bound of its whole plane, which the totals do not show.
    hides_a_term |= expected.is_arbitrary and scan.as_large_as_a_term > 0
    hides_a_term &= not expected.job.case.is_quantized  # only a tie is `close` there
    if is_decisive(expected):
        verdict.doubt = _thinning_doubt(expected)
    elif scan.past_close or hides_a_term:
        verdict.doubt = Fact.WIDE_BOUND
    return verdict


def _why_garbage(actual: Array, expected: Expected, scan: Scan) -> Note | None:
    """For a tensor within its bounds. Those are tight enough for exact sums and for int8."""
    if scan.overflows:
        return Fact.OVERFLOW(elements=scan.overflows)
    if is_decisive(expected) or expected.job.case.is_quantized:
        return None
    # A curve bends the errors of a sum, so that neither their size nor their signs are those of rounding.
    if (lost := lost_digits(actual, expected)) or not scan.past_close or expected.job.case.is_curved:
        return lost
    close = bounds_of(expected, slice(0, actual.size)).close
    return unlike_rounding(actual, expected, close.reshape(actual.shape))


def _thinning_doubt(expected: Expected) -> Fact | None:
    case = expected.job.case
    if not case.batch or fits_whole(case):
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
