"""The verdict on one tensor."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np

from sweep.judge.bounds import Scan, is_decisive, scan_errors
from sweep.judge.diff import Diff, Tolerance, compare, digest
from sweep.judge.dtypes import BFLOAT16, FLOAT32, FORMATS
from sweep.judge.mistakes import find_reordering
from sweep.judge.operands import fits_whole, thinning_of
from sweep.judge.reference import Expected
from sweep.judge.rerun import SUMMED_OVER_POSITIONS
from sweep.model.job import Answer, Array, Computed, DeviceInfo, NoResult, count_poison
from sweep.model.notes import CHANGED_OPERANDS, NAN_ACROSS_GROUPS, STRAY_WRITE, Fact, Note
from sweep.model.row import ALWAYS_FAILING, Status
from sweep.model.tensors import FACTORS, QUANTIZED_DTYPES

# If fewer channels than this keep a position on average, too many positions are kept by none.
_CHANNELS_A_POSITION = 4
# So many elements cannot all be zero, or all have the other sign, by an accident of rounding.
_NO_ACCIDENT = 8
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
        cause = answer.cause if answer.status in ALWAYS_FAILING else ""
        return Verdict(answer.status, [Fact.SAID(text=answer.message)], {"cause": cause})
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
        and not (answer.changed_operands or answer.overwrote or expected.has_nonfinite)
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


def _judge_values(actual: Array, expected: Expected, tolerance: Tolerance) -> Verdict:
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
    if blunder := _blunder(actual, expected, scan):
        return errors(Status.WRONG, blunder, diff.n_diff)
    if expected.is_arbitrary and (planes := _blundered_planes(actual, expected)):
        return errors(Status.WRONG, Fact.WRONG_PLANES, diff.n_diff, planes=planes)
    if scan.past_narrow:
        return errors(Status.WRONG, Fact.WRONG, scan.past_close)

    verdict = Verdict(Status.CLOSE, [], figures)
    if scan.past_close:
        verdict = errors(Status.IMPRECISE, Fact.IMPRECISE, scan.past_close)
        verdict.notes += [Fact.OVERFLOW(elements=scan.overflows)] * bool(scan.overflows)
    hides_a_term = scan.close_total > 0.5 * scan.sums_total / max(expected.terms, 1)
    # One huge value of the user's widens the bound of its whole plane, which the totals do not show.
    hides_a_term |= expected.is_arbitrary and scan.as_large_as_a_term > 0
    hides_a_term &= not expected.job.case.is_quantized  # only a tie is `close` there
    if is_decisive(expected):
        verdict.doubt = _thinning_doubt(expected)
    elif scan.past_close or hides_a_term:
        verdict.doubt = Fact.WIDE_BOUND
    return verdict


def _blunder(actual: Array, expected: Expected, scan: Scan) -> Fact | None:
    """A long sum's bound would let all zeros or the opposite sign pass, though no rounding gives those."""
    worst = abs(expected.values.flat[scan.worst_at])
    beyond_cancellation = worst > 4 * BFLOAT16.unit * expected.sums.flat[scan.worst_at] and scan.past_close
    # A user's sums may all cancel, as a bias gradient's do before a normalisation, or all underflow.
    if expected.is_arbitrary and not (beyond_cancellation and worst >= expected.format.smallest_normal):
        return None
    if not beyond_cancellation and np.count_nonzero(expected.rounded) < _NO_ACCIDENT:
        return None
    if not actual.any():
        return Fact.ALL_ZERO
    return Fact.NEGATED if scan.cosine < -0.9 else None


def _blundered_planes(actual: Array, expected: Expected) -> int:
    """As `_blunder` for each sample's channel, as a stored result has no rerun on integers to convict it."""
    space, size = tuple(range(2, actual.ndim)), np.abs(expected.values)
    lasting = (size > 4 * BFLOAT16.unit * expected.sums) & (
        size >= expected.format.smallest_normal * expected.terms
    )
    negated = ((np.abs(actual + expected.values) <= size / 4) | ~lasting).all(space)
    return int(np.count_nonzero((lasting.sum(space) >= _NO_ACCIDENT) & (negated | ~actual.any(space))))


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
    for role in FACTORS[expected.tensor] if expected.tensor in SUMMED_OVER_POSITIONS else ():
        if thinning[role] > max(1, case.shapes[role][1] / _CHANNELS_A_POSITION):
            return Fact.FEW_POSITIONS
    return None
