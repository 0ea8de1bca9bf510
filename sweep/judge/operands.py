"""The operands of a case. Integer ones are thinned until the sums of their terms fit the dtype."""

from collections.abc import Callable, Mapping
from math import frexp, gcd, prod

import numpy as np

from sweep.judge.fills import fill_array, largest_integer
from sweep.judge.like_a_model import operand_of_a_model
from sweep.judge.quantized import BATCHNORM_GAIN, batchnorm_operand, most_terms, quantized_operands
from sweep.judge.stages import border_sources
from sweep.model.case import Case
from sweep.model.dtypes import DTYPES, FLOAT16
from sweep.model.fills import PATTERN_LENGTH
from sweep.model.job import Array, Job
from sweep.model.roles import FACTORS, PLAIN_ROLES
from sweep.model.steps import BORDERS

# Thinning is random, so a thinned sum aims below the limit: in bfloat16 by over five standard deviations.
_HEADROOM = 0.7
# With `fill=large`, the powers of two that are left free for the transforms of Winograd and FFT kernels.
_ROOM_FOR_TRANSFORMS = 24


# Makes the job of a case: `make_job`, or OwnTensors.
OperandSource = Callable[[Case], Job]


def make_job(case: Case, thinning: Mapping[str, int] | None = None) -> Job:
    thinning = thinning or thinning_of(case)
    if case.is_quantized:
        return Job(case, quantized_operands(case, thinning["input"], count_terms(case, "output")))
    operands = {}
    for role, shape, dtype, layout in case.operands:
        if role in ("variance", "gamma"):
            operands[role] = batchnorm_operand(case, role)
            continue
        expanded = layout == "expanded"
        shape = (min(prod(shape), PATTERN_LENGTH),) if case.source.sampled else shape
        if case.source.like_a_model and role in PLAIN_ROLES:
            array = operand_of_a_model(case, role, thinning[role])
        else:
            array = fill_array(role, (1,) if expanded else shape, case.fill, dtype, thinning[role], case.seed)
        operands[role] = np.full(shape, array.flat[0]) if expanded else array
    return _enlarged(case, operands) if case.fill == "large" else Job(case, operands)


def _enlarged(case: Case, operands: dict[str, Array]) -> Job:
    """A power of two keeps every sum exact, and brings the longest near the top of the range."""
    dtype = DTYPES[case.dtype]
    largest_sum = max(_largest_sum(case, tensor) for tensor in case.tensors)
    if case.grad_layout != "expanded":  # thinning has seen to that
        largest_sum = min(largest_sum, dtype.whole_numbers)
    room = 0 if dtype is FLOAT16 else _ROOM_FOR_TRANSFORMS
    free = frexp(dtype.largest / 2)[1] - frexp(largest_sum)[1] - room
    gains = dict.fromkeys(("input", "weight", "grad_output"), gain := 2.0 ** max(free // 2, 0))
    factors = gains | dict.fromkeys(case.addends("output"), gain * gain)
    return Job(
        case,
        {role: one * one.dtype.type(factors.get(role, 1)) for role, one in operands.items()},
        gains=gains,
    )


def _largest_sum(case: Case, tensor: str) -> float:
    largest_term: int = largest_integer(DTYPES[case.dtype]) ** len(FACTORS[tensor])
    return count_terms(case, tensor) * largest_term * (BATCHNORM_GAIN if "mean" in case.roles else 1)


def fits_whole(case: Case) -> bool:
    """Whether it plainly needs no thinning: no sum has more terms than the case has elements."""
    if not case.source.thinned:
        return True
    dtype = DTYPES[case.dtype]
    is_plain = not (case.is_quantized or case.post_ops or case.pre in BORDERS)
    return is_plain and case.elements * largest_integer(dtype) ** 2 <= dtype.whole_numbers


def thinning_of(case: Case, focus: str | None = None) -> dict[str, int]:
    """One value in n is kept, and this gives n by role. With `focus`, only that tensor has to fit."""
    thinning = dict.fromkeys(case.shapes, 1)
    if fits_whole(case):
        return thinning
    if case.is_quantized:
        return thinning | {"input": 1 << ((count_terms(case, "output") - 1) // most_terms(case)).bit_length()}
    # The weight gradient comes last, as it gains from the thinning of both its factors for the others.
    for tensor in sorted([focus] if focus else case.tensors, key=lambda name: name == "grad_weight"):
        factors, dtype = FACTORS[tensor], DTYPES[case.result(tensor).dtype]
        largest_sum = _largest_sum(case, tensor)
        # An expanded gradient is one number, which cannot be thinned.
        free = [role for role in factors if case.operand(role).layout != "expanded"]
        if largest_sum <= dtype.whole_numbers or not free:
            continue
        for role in factors:
            largest_sum /= thinning[role]
        while largest_sum > _HEADROOM * dtype.whole_numbers:
            thinning[free[0]] *= 2
            largest_sum /= 2
    return thinning


def count_terms(case: Case, tensor: str) -> int:
    """The largest number of products that any element of the tensor sums."""
    if case.pre in BORDERS:
        copies = prod(int(np.bincount(places).max()) for places in border_sources(case))
        return count_terms(case.after_padding, tensor) * (copies if tensor == "grad_input" else 1)
    if tensor == "grad_bias":
        return case.batch * prod(case.output_size)
    wide, narrow = case.sides
    axes = zip(wide, narrow, case.kernel, case.stride, case.dilation, strict=True)
    if tensor == "grad_weight":
        return case.batch * prod(min(positions, _up(length, s)) for length, positions, _, s, _ in axes)
    if (tensor == "output") != case.transposed:
        taps = prod(min(k, _up(length, d)) for length, _, k, _, d in axes)
    else:
        # Windows are spread back: only the taps in step with the stride land on any one position.
        taps = prod(min(positions, _up(k, s // gcd(s, d))) for _, positions, k, s, d in axes)
    if tensor == "output":
        return case.in_channels // case.groups * taps + len(case.addends(tensor))
    return case.out_channels // case.groups * taps


def _up(length: int, step: int) -> int:
    return -(-length // step)
