"""Sharper questions about a tensor whose error is past its bounds: is that error only rounding?

Winograd and FFT kernels are right on paper, but their transforms magnify rounding and spread it over a tile.
On whole numbers it can be larger than a misplaced term, so no bound tells the two apart. How the error
behaves on other operands does. docs/judging.md gives the four questions and their limits.
"""

import itertools
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import replace
from enum import Enum
from math import prod
from typing import TypeVar

import numpy as np

from sweep.judge.bounds import WHOLE_NUMBER_SLACK, bounds_of
from sweep.judge.fills import fill_array
from sweep.judge.narrow import is_past_excusing
from sweep.judge.operands import count_terms, make_job
from sweep.judge.own_tensors import expected_of
from sweep.judge.quantized import SEVEN_BITS
from sweep.judge.reference import Expected
from sweep.judge.stages import compute
from sweep.model.case import Case
from sweep.model.dtypes import DTYPES, FLOAT16, QUANTIZED_DTYPES
from sweep.model.job import Answer, Array, Computed, Job
from sweep.model.roles import FACTORS

# Powers of two change no rounding. The weight's is the milder, as its transform is near underflow in float16.
_EXACT_SCALES = (1 / 8, 1 / 2)
# A kernel that adds atomically rounds otherwise at each call.
_TRIES_AT_ONE_SCALE = 4
# These change every rounding. There are several, since a few errors can come out the same by chance.
_ODD_SCALES = ((0.71, 0.87), (0.59, 0.93), (0.83, 0.67), (0.97, 0.77))
# Errors within this factor of each other are of one size.
_SAME_SIZE = 3
# So many different errors cannot all fall to this share of their size by chance.
_MANY_ERRORS, _VANISHED = 64, 1 / 5
_SPARSE_QUESTIONS, _SPARSE_DRAWS = 12, 96
_PARTS = 4
# Two misplaced terms can cancel, so one right answer proves little.
_LEAST_RIGHT_ANSWERS = 12
# The search for a misplaced term may make this many calls, and fewer as far as their products pass the limit.
_LEAST_CALLS, _MOST_CALLS, _MOST_PRODUCTS = 64, 512, 2**33

Result = TypeVar("Result")
# It yields each question, and is sent the device's answer.
Asking = Generator[Expected, Answer, Result]


class Opinion(Enum):
    UNEXPLAINED = "the error is not the rounding of a transform"
    ROUNDING = "it is, and no term is misplaced"
    ROUNDING_AS_FAR_AS_ASKED = "it is, but the sums are too long to ask about every term"
    SATURATION = "the error is that of 16-bit sums of two products"


def second_opinion(actual: Array, expected: Expected) -> Asking[Opinion]:
    if expected.job.case.is_quantized:
        return (yield from _ask_about_saturation(actual, expected))
    with np.errstate(invalid="ignore"):
        errors = (actual - expected.values) / expected.step
    aside = np.isinf(actual) & (actual == expected.rounded)
    if expected.has_nonfinite:
        aside |= expected.taint.allowed & ~np.isfinite(actual)
    errors = errors[~aside]
    fits = np.isfinite(errors)
    is_of_whole_terms = expected.job.case.source.whole and fits.all() and not (errors % 1).any()
    # A bias gradient is a plain sum, which no kernel transforms.
    if len(FACTORS[expected.tensor]) == 1 or is_of_whole_terms or expected.job.case.source.sampled:
        return Opinion.UNEXPLAINED
    if is_past_excusing(actual, expected):
        return Opinion.UNEXPLAINED
    if not fits.all() and expected.dtype is FLOAT16:
        errors = yield from _without_overflow(errors, ~aside, expected)
    odd_scales = _ODD_SCALES if fits.all() else np.multiply(_ODD_SCALES, _EXACT_SCALES).tolist()
    if (
        np.isfinite(errors).all()
        and (yield from _shrinks_with_the_operands(errors, ~aside, expected))
        and (yield from _reaches_elements_without_terms(expected))
        and (yield from _changes_with_the_last_digits(errors, ~aside, expected, odd_scales))
    ):
        opinion = yield from _look_for_a_misplaced_term(expected)
        is_fused = expected.job.case != expected.job.case.unfused
        return Opinion.ROUNDING_AS_FAR_AS_ASKED if is_fused and opinion is Opinion.ROUNDING else opinion
    return Opinion.UNEXPLAINED


def _ask_about_saturation(actual: Array, expected: Expected) -> Asking[Opinion]:
    """x86 without VNNI adds two products of an unsigned input and a weight in 16 bits, which saturate.

    They cannot once the weight has seven bits, once the input lies in the lower half of its range, or once
    each filter has a single weight.
    """
    case, given = expected.job.case, expected.operands
    least = QUANTIZED_DTYPES[case.dtype][0]
    if 2 * (given["input"].max(initial=least) - least) * np.abs(given["weight"]).max() < 2**15:
        return Opinion.UNEXPLAINED
    # It does so at every call, which a read of stray memory need not.
    if not np.array_equal((yield from _errors_on(case, given, expected)), actual - expected.values):
        return Opinion.UNEXPLAINED
    lower = {"input": least + (given["input"] - least) // 2}
    narrow = {"weight": np.clip(given["weight"], -SEVEN_BITS, SEVEN_BITS)}
    # The padding holds the zero point, which must lie in the lower half too.
    zero_point = least + (case.zero_point - least) // 2
    lots = _lots("weight", case, 0).reshape(case.groups, -1, case.shapes["weight"][1], prod(case.kernel))
    is_kept = lots == lots.max(axis=(1 if case.transposed else 2, 3), keepdims=True)
    single = {"weight": given["weight"] * is_kept.reshape(case.shapes["weight"])}
    for asked, changed in ((replace(case, zero_point=zero_point), lower), (case, narrow), (case, single)):
        operands = {**given, **changed}
        errors = np.abs((yield from _errors_on(asked, operands, expected))).reshape(-1)
        if not (errors <= bounds_of(expected, slice(None)).narrow).all():
            return Opinion.UNEXPLAINED
    return Opinion.SATURATION


def _errors_on(case: Case, operands: Mapping[str, Array], about: Expected) -> Asking[Array]:
    """They are NaN where the device gave no proper answer, which fails every comparison."""
    job = Job(case, dict(operands), rerun_of=about.job.planned, call=about.job.call)
    question = expected_of(job, about.tensor)
    answer = yield question
    if not isinstance(answer, Computed) or answer.changed_operands or answer.strayed:
        return np.full(question.values.shape, np.nan)
    if (answer.values.shape, answer.dtype) != (question.values.shape, question.dtype.name):
        return np.full(question.values.shape, np.nan)
    errors: Array = answer.values - question.values
    return errors


def _errors_when_scaled(scales: Sequence[float], expected: Expected) -> Asking[Array]:
    """The errors in steps, with each factor scaled and the result scaled back, on finite operands."""
    case, tensor = expected.job.case, expected.tensor
    by_role = dict(zip(FACTORS[tensor], scales, strict=True))
    by_role |= dict.fromkeys(case.addends(tensor), prod(scales))
    operands = {
        role: DTYPES[dtype].round(expected.operands[role].astype(np.float64) * by_role.get(role, 1))
        for role, _, dtype, _ in case.operands
    }
    finite = replace(case, fill="integers") if case.source.nonfinite else case
    return (yield from _errors_on(finite, operands, expected)) / prod(scales) / expected.step


def _without_overflow(errors: Array, judged: Array, expected: Expected) -> Asking[Array]:
    """A tile in float16 can overflow although its results fit. It does so each time, and not on less."""
    again = (yield from _errors_when_scaled((1, 1), expected))[judged]
    if not np.array_equal(np.isfinite(again), np.isfinite(errors)):
        return errors
    smaller = (yield from _errors_when_scaled(_EXACT_SCALES, expected))[judged]
    return np.where(np.isfinite(errors), errors, smaller)


def _shrinks_with_the_operands(errors: Array, judged: Array, expected: Expected) -> Asking[bool]:
    """A clamp, a cast to integers, a constant offset and a race do not."""
    for _ in range(_TRIES_AT_ONE_SCALE):
        scaled = (yield from _errors_when_scaled(_EXACT_SCALES, expected))[judged]
        if not np.isfinite(scaled).all() or _vanished(errors, scaled):
            return False
        if np.abs(errors - scaled).max() <= _SAME_SIZE * min(np.abs(errors).max(), np.abs(scaled).max()):
            return True
    return False


def _changes_with_the_last_digits(
    errors: Array, judged: Array, expected: Expected, odd_scales: Sequence[Sequence[float]]
) -> Asking[bool]:
    """A wrong constant or a wrong gain gives the same errors at any scale."""
    for scales in odd_scales:
        scaled = (yield from _errors_when_scaled(scales, expected))[judged]
        if not _SAME_SIZE * (change := np.linalg.norm(scaled - errors)) <= np.linalg.norm(errors):
            return bool(np.isfinite(change)) and not _vanished(errors, scaled)
    return False


def _vanished(errors: Array, later: Array) -> bool:
    """Rounding is there at every call, and a race only at some."""
    is_far_less = np.linalg.norm(later) < _VANISHED * np.linalg.norm(errors)
    return bool(is_far_less) and len(np.unique(errors)) >= _MANY_ERRORS


def _reaches_elements_without_terms(expected: Expected) -> Asking[bool]:
    """A kernel that sums the products as they stand gives 0 there, however narrow its arithmetic is."""
    # An expanded gradient is one number, which cannot be made sparse.
    layout = expected.job.case.grad_layout.replace("expanded", "contiguous")
    case = replace(expected.job.case.unfused, fill="normal", grad_layout=layout)
    dense = make_job(case).operands
    dense |= {role: np.zeros_like(dense[role]) for role in case.addends(expected.tensor)}
    for masks, without_terms in itertools.islice(_sparse_masks(case, expected.tensor), _SPARSE_QUESTIONS):
        errors = yield from _errors_on(case, dense | {r: dense[r] * masks[r] for r in masks}, expected)
        if not np.isfinite(errors).all():
            return False
        if (errors * without_terms).any():
            return True
    return False


def _sparse_masks(case: Case, tensor: str) -> Iterator[tuple[dict[str, Array], Array]]:
    """Positions to keep in all planes of each factor, and those of the result that then get no term."""
    plane = replace(case, batch=1, in_channels=1, out_channels=1, groups=1, bias=False)
    shares = dict(zip(FACTORS[tensor], (min(0.5, 2 / count_terms(plane, tensor)), 0.5), strict=True))
    for draw in range(_SPARSE_DRAWS):
        masks = {role: _lots(role, plane, draw) < share for role, share in shares.items()}
        without_terms = compute(plane, masks, tensor) == 0
        if without_terms.any() and all(mask.any() for mask in masks.values()):
            yield masks, without_terms


def _look_for_a_misplaced_term(expected: Expected) -> Asking[Opinion]:
    """On operands of ±1, one factor is split into ever sparser parts until each gives a right answer.

    Rounding falls with the density. A misplaced term stays in one of the parts, down to a single value.
    """
    # An activation would hide the term, so this asks about the bare convolution.
    case = replace(expected.job.case.unfused, fill="integers")
    sparse = next(role for role in FACTORS[expected.tensor] if case.operand(role).layout != "expanded")
    products = expected.terms * expected.values.size + case.elements
    calls_left = min(max(_MOST_PRODUCTS // products, _LEAST_CALLS), _MOST_CALLS)
    right_answers, draws = 0, itertools.count(case.seed)
    # The places in the factor of each part whose answer was off, with the worst last.
    suspects: list[Array] = []
    while suspects or right_answers < _LEAST_RIGHT_ANSWERS:
        if calls_left <= 0:
            enough = right_answers >= _LEAST_RIGHT_ANSWERS
            return Opinion.ROUNDING_AS_FAR_AS_ASKED if enough else Opinion.UNEXPLAINED
        if suspects:
            parts = [part for part in np.array_split(suspects.pop(), _PARTS) if part.size]
        else:
            drawn = replace(case, seed=next(draws))
            whole = make_job(drawn, dict.fromkeys(case.shapes, 1)).operands
            signs = {role: np.sign(values) for role, values in whole.items()}
            parts = [np.argsort(_lots(sparse, drawn, 0), axis=None, kind="stable")]
        off = []
        for part in parts:
            kept = np.zeros_like(signs[sparse])
            kept.flat[part] = signs[sparse].flat[part]
            error = np.abs((yield from _errors_on(case, signs | {sparse: kept}, expected))).max()
            if error <= WHOLE_NUMBER_SLACK:
                right_answers += 1
            elif part.size == 1 or not np.isfinite(error):
                return Opinion.UNEXPLAINED
            else:
                off.append((error, part))
        calls_left -= len(parts)
        suspects += [part for _, part in sorted(off, key=lambda one: one[0])]
    return Opinion.ROUNDING


def _lots(role: str, case: Case, draw: int) -> Array:
    return fill_array(f"{role} lots {draw}", case.shapes[role], "uniform", "float32", 1, case.seed)
