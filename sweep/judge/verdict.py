"""The verdict on one tensor."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sweep.judge.bounds import Scan, is_decisive, scan_errors
from sweep.judge.diff import Diff, Tolerance, compare, digest
from sweep.judge.dtypes import BFLOAT16, FLOAT32, FORMATS
from sweep.judge.mistakes import find_reordering
from sweep.judge.operands import fits_whole, thinning_of
from sweep.judge.reference import Expected
from sweep.judge.rerun import SUMMED_OVER_POSITIONS
from sweep.judge.terms import FACTORS
from sweep.model.case import OPERAND_OF
from sweep.model.job import Answer, Array, Computed, DeviceInfo, NoResult, count_poison
from sweep.model.keys import OWN_DATA
from sweep.model.row import ALWAYS_FAILING, OVERFLOW, SPREAD, Status, join_notes
from sweep.model.text import counted

WIDE_BOUND = "the bounds cannot exclude a bug here"
MOSTLY_ZERO = "thinned operands leave most of this tensor zero"
FEW_POSITIONS = "thinned operands leave many positions out of this tensor's sums"
NOTHING_FINITE = "no finite element is left to check"
LEAK = "non-finite values leaked to other samples or channels in"
# A position that fewer channels keep, on average, is too often kept by none.
_CHANNELS_A_POSITION = 4
# So many elements cannot all be zero, or all have the other sign, by an accident of rounding.
_NO_ACCIDENT = 8
_NO_DIFF = {**vars(Diff()), "error_ratio": 0.0}


@dataclass
class Verdict:
    status: Status
    message: str = ""
    # Columns of the row, by name.
    figures: dict[str, Any] = field(default_factory=dict)
    # Why these operands could have hidden a bug, if they could.
    doubt: str = ""


def judge(answer: Answer, expected: Expected, tolerance: Tolerance) -> Verdict:
    if isinstance(answer, NoResult):
        return Verdict(answer.status, answer.message)
    if _is_plainly_exact(answer, expected):
        figures = {**_NO_DIFF, "elements": answer.values.size, "digest": digest(answer.values, has_nan=False)}
        return Verdict(Status.EXACT, "", figures, _thinning_doubt(expected))
    by_values = _judge_nonfinite if expected.has_nonfinite else _judge_values
    verdict = _judge_form(answer, expected) or by_values(answer.values, expected, tolerance)
    if verdict.status is Status.WRONG and (unwritten := count_poison(answer.values)):
        hint = f"{unwritten:,} hold the NaN that fresh memory is filled with: probably never written"
        verdict.message = join_notes(verdict.message, hint)
    verdict.figures["digest"] = digest(answer.values)
    if answer.changed_operands:
        changed = f"the call changed its operands: {', '.join(answer.changed_operands)}"
        return Verdict(Status.WRONG, join_notes(changed, verdict.message), verdict.figures)
    return verdict


def _is_plainly_exact(answer: Computed, expected: Expected) -> bool:
    """A short way to the usual verdict."""
    return (
        answer.dtype == expected.job.case.dtype
        and not (answer.changed_operands or expected.has_nonfinite)
        and answer.values.shape == expected.rounded.shape
        and not np.count_nonzero(answer.values != expected.rounded)
    )


def fails(status: Status, dtype: str, device: DeviceInfo, strict: bool) -> bool:
    """Whether a tensor with this status fails the run."""
    if status is not Status.IMPRECISE:
        return status in ALWAYS_FAILING
    return strict or not (FORMATS[dtype].is_half or (dtype == FLOAT32.name and device.narrow_float32))


def _judge_form(answer: Computed, expected: Expected) -> Verdict | None:
    case = expected.job.case
    shape = case.shapes[OPERAND_OF[expected.tensor]]
    if answer.values.shape != shape:
        message = f"shape {list(answer.values.shape)}, expected {list(shape)}"
        return Verdict(Status.WRONG_SHAPE, join_notes(message, find_reordering(answer.values, expected)))
    if answer.dtype != case.dtype:
        return Verdict(Status.WRONG_SHAPE, f"dtype {answer.dtype}, expected {case.dtype}")
    return None


def _judge_nonfinite(actual: Array, expected: Expected, tolerance: Tolerance) -> Verdict:
    taint, finite = expected.taint, np.isfinite(actual)
    excused, lost = taint.allowed & ~finite, taint.required & finite
    # A NaN in the place of each lost one makes that wrong by any measure.
    judged = np.where(excused, expected.rounded, np.where(lost, actual.dtype.type(np.nan), actual))
    verdict = _judge_values(judged, expected, tolerance)
    if lost.any():
        index = np.unravel_index(lost.argmax(), lost.shape)
        verdict.figures.update(_worst(index, np.nan, actual[index]))
        verdict.message = (
            f"{np.count_nonzero(lost):,} of {actual.size:,} elements are finite but depend on a NaN or an "
            f"infinity: {verdict.figures['worst_index']} is {actual[index]!s}"
        )
    if leaked := np.count_nonzero(~finite & ~taint.allowed & np.isfinite(expected.rounded)):
        verdict.message = join_notes(f"{LEAK} {counted(int(leaked), 'element')}", verdict.message)
    if spread := int(np.count_nonzero(excused & ~taint.required)):
        verdict.status = Status.CLOSE if verdict.status is Status.EXACT else verdict.status
        verdict.figures["n_diff"] += spread
        note = f"{SPREAD} to {counted(spread, 'more element')} of their samples and channels"
        verdict.message = join_notes(verdict.message, note)
    if actual.size and excused.all():
        verdict.doubt = NOTHING_FINITE
    return verdict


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
        return Verdict(Status.EXACT, "", figures, _thinning_doubt(expected))

    scan = scan_errors(actual, expected)
    index = np.unravel_index(scan.worst_at, actual.shape)
    figures.update(_worst(index, expected.rounded[index], actual[index]), error_ratio=scan.worst_ratio)

    def errors(count: int, how: str) -> str:
        worst = f"{figures['worst_index']} is {actual[index]!s}, expected {expected.rounded[index]!s}"
        return f"{count:,} of {actual.size:,} elements {how}: {worst}"

    if tolerance.decides:
        if diff.n_over_tolerance:
            return Verdict(Status.WRONG, errors(diff.n_over_tolerance, "over the tolerance"), figures)
        return Verdict(Status.CLOSE, "", figures)
    if blunder := _blunder(actual, expected, scan):
        return Verdict(Status.WRONG, errors(diff.n_diff, f"wrong, {blunder}"), figures)
    if expected.job.case.fill == OWN_DATA and (planes := _blundered_planes(actual, expected)):
        how = f"wrong, with {counted(planes, 'plane')} all zero or of the opposite sign"
        return Verdict(Status.WRONG, errors(diff.n_diff, how), figures)
    if scan.past_narrow:
        return Verdict(Status.WRONG, errors(scan.past_close, "wrong"), figures)

    if is_decisive(expected):
        doubt = _thinning_doubt(expected)
    else:
        hides_a_term = scan.close_total > 0.5 * scan.sums_total / max(expected.terms, 1)
        # One huge value of the user's widens its whole plane's bound, and the totals hide that.
        hides_a_term |= expected.job.case.fill == OWN_DATA and scan.as_large_as_a_term > 0
        doubt = WIDE_BOUND if scan.past_close or hides_a_term else ""
    if scan.past_close:
        overflow = f"{OVERFLOW} made {counted(scan.overflows, 'element')} infinite" * bool(scan.overflows)
        message = join_notes(errors(scan.past_close, "off by more than rounding"), overflow)
        return Verdict(Status.IMPRECISE, message, figures, doubt)
    return Verdict(Status.CLOSE, "", figures, doubt)


def _blunder(actual: Array, expected: Expected, scan: Scan) -> str | None:
    """Long sums have bounds wide enough for zeros or the other sign, which no rounding gives."""
    worst = abs(expected.values.flat[scan.worst_at])
    beyond_cancellation = worst > 4 * BFLOAT16.unit * expected.sums.flat[scan.worst_at] and scan.past_close
    # A user's sums may all cancel, as a bias gradient's do before a normalisation, or all underflow.
    if expected.job.case.fill == OWN_DATA and not (
        beyond_cancellation and worst >= expected.format.smallest_normal
    ):
        return None
    if not beyond_cancellation and np.count_nonzero(expected.rounded) < _NO_ACCIDENT:
        return None
    if not actual.any():
        return "all zero"
    return "with the opposite sign" if scan.cosine < -0.9 else None


def _blundered_planes(actual: Array, expected: Expected) -> int:
    """As `_blunder` for each sample's channel, as a stored result has no rerun on integers to convict it."""
    space, size = tuple(range(2, actual.ndim)), np.abs(expected.values)
    lasting = (size > 4 * BFLOAT16.unit * expected.sums) & (
        size >= expected.format.smallest_normal * expected.terms
    )
    negated = ((np.abs(actual + expected.values) <= size / 4) | ~lasting).all(space)
    return int(np.count_nonzero((lasting.sum(space) >= _NO_ACCIDENT) & (negated | ~actual.any(space))))


def _thinning_doubt(expected: Expected) -> str:
    case = expected.job.case
    if not case.batch or fits_whole(case):
        return ""
    thinning = thinning_of(case)
    if max(thinning.values()) == 1:
        return ""
    if 2 * np.count_nonzero(expected.sums) < expected.sums.size:
        return MOSTLY_ZERO
    for role in FACTORS[expected.tensor] if expected.tensor in SUMMED_OVER_POSITIONS else ():
        if thinning[role] > max(1, case.shapes[role][1] / _CHANNELS_A_POSITION):
            return FEW_POSITIONS
    return ""
