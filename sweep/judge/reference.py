"""What a case should give, in float64, by code that no device shares."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

import numpy as np

from sweep.judge.dtypes import FORMATS, Format
from sweep.judge.maps import Geometry, correlate, gather, scatter
from sweep.judge.terms import FACTORS, count_terms
from sweep.model.case import OPERAND_OF, Case
from sweep.model.job import Array, Job
from sweep.model.keys import OWN_DATA


def compute(case: Case, operands: Mapping[str, Array], tensor: str) -> Array:
    def grouped(role: str) -> Array:
        array = operands[role]
        axis = 0 if role == "weight" else 1
        split = (case.groups, array.shape[axis] // case.groups)
        return array.reshape(array.shape[:axis] + split + array.shape[axis + 1 :])

    geometry = Geometry.of(case)
    forward, backward = (scatter, gather) if case.transposed else (gather, scatter)
    if tensor == "output":
        values = forward(grouped("input"), grouped("weight"), geometry)
    elif tensor == "grad_input":
        values = backward(grouped("grad_output"), grouped("weight"), geometry)
    elif tensor == "grad_weight":
        wide, narrow = ("grad_output", "input") if case.transposed else ("input", "grad_output")
        values = correlate(grouped(wide), grouped(narrow), geometry)
    else:
        values = operands["grad_output"].sum(axis=(0, *range(2, 2 + case.rank)), dtype=np.float64)
    values = values.reshape(case.shapes[OPERAND_OF[tensor]])
    if tensor == "output" and case.bias:
        values += operands["bias"].reshape(-1, *[1] * case.rank)
    return values


def _pointwise(case: Case) -> Case:
    """With one element for each plane: a sample's channel, or a pair of channels in the weight."""
    channels = ("batch", "in_channels", "out_channels", "groups")
    return Case.of(op=case.op, size=1, kernel=1, **{key: getattr(case, key) for key in channels})


def _largest_of_planes(array: Array) -> Array:
    largest: Array = np.abs(array).max(tuple(range(2, array.ndim)), keepdims=True, initial=0)
    return largest


@dataclass(frozen=True)
class Taint:
    """Where the NaNs and infinities of the operands go."""

    required: Array
    # The rest of the same samples and channels, as correct kernels multiply by padding zeros.
    allowed: Array

    @classmethod
    def of(cls, job: Job, tensor: str) -> "Taint":
        case = replace(job.case, bias=False)
        pointwise = _pointwise(case)
        space = tuple(range(2, 2 + case.rank))
        required = np.zeros(case.shapes[OPERAND_OF[tensor]], bool)
        allowed = required.copy()
        for role in FACTORS[tensor]:
            marks = ~np.isfinite(job.operands[role])
            if marks.any():
                # A kernel may skip a term whose other factor is zero.
                partners = {other: job.operands[other] != 0 for other in FACTORS[tensor]}
                required |= compute(case, partners | {role: marks}, tensor) > 0
                planes = {other: np.ones(pointwise.shapes[other]) for other in FACTORS[tensor]}
                planes[role] *= marks.any(space, keepdims=True)
                allowed |= compute(pointwise, planes, tensor) > 0
        if tensor == "output" and job.case.bias:
            marks = ~np.isfinite(job.operands["bias"]).reshape(-1, *[1] * case.rank)
            required, allowed = required | marks, allowed | marks
        return cls(required, allowed)


@dataclass
class Expected:
    """One tensor of the reference. Each part is computed when first needed: an exact result needs few."""

    job: Job
    tensor: str

    @property
    def format(self) -> Format:
        return FORMATS[self.job.case.dtype]

    def release(self) -> None:
        """Let go of the arrays, so that the next case gets memory that is still in the processor's cache."""
        for name in ("values", "rounded", "sums"):
            vars(self).pop(name, None)

    @cached_property
    def has_nonfinite(self) -> bool:
        if self.job.case.fill == OWN_DATA:
            return not all(np.isfinite(array).all() for array in self.job.operands.values())
        return self.job.case.fill == "nonfinite"

    @cached_property
    def repeats_terms(self) -> bool:
        """Whether a sum may add one number again and again."""
        case = self.job.case
        if case.fill != OWN_DATA:
            return case.fill == "ones" or (self.tensor == "grad_bias" and case.grad_layout == "expanded")
        # As with a flat part of an image and the gradient of a mean.
        factors = [self.operands[role] for role in FACTORS[self.tensor]]
        return all(4 * len(np.unique(one[one != 0])) <= 3 * np.count_nonzero(one) for one in factors)

    @cached_property
    def operands(self) -> Mapping[str, Array]:
        """With 0 for each NaN and infinity: what depends on those is judged apart, by `Taint`."""
        if not self.has_nonfinite:
            return self.job.operands
        return {role: np.nan_to_num(array, posinf=0, neginf=0) for role, array in self.job.operands.items()}

    @cached_property
    def taint(self) -> "Taint":
        return Taint.of(self.job, self.tensor)

    @cached_property
    def values(self) -> Array:
        return compute(self.job.case, self.operands, self.tensor)

    @cached_property
    def rounded(self) -> Array:
        return self.format.round(self.values)

    @cached_property
    def sums(self) -> Array:
        """S: each element's sum of the absolute values of its terms, which its rounding error follows."""
        operands = self.operands
        if all(array.min(initial=0) >= 0 for array in operands.values()):
            return self.values
        return compute(self.job.case, {role: np.abs(array) for role, array in operands.items()}, self.tensor)

    @cached_property
    def largest_sum(self) -> float:
        return float(self.sums.max(initial=0))

    @cached_property
    def largest_factors(self) -> list[float]:
        return [float(np.abs(self.operands[role]).max(initial=0)) for role in FACTORS[self.tensor]]

    @cached_property
    def scale(self) -> float:
        """The largest sum, or product of two values of the factors, whether or not they meet in a term."""
        return max(self.largest_sum, prod(self.largest_factors))

    @cached_property
    def plane_scales(self) -> Array:
        """As `scale`, for each plane of the tensor and from only the operands' planes that reach it."""
        products = self._reaching(FACTORS[self.tensor])
        return np.clip(products, _largest_of_planes(self.sums).reshape(-1), self.scale)

    @cached_property
    def plane_factors(self) -> Array:
        """For each plane, at least the largest value of any factor that reaches it."""
        each = (self._reaching([role]) for role in FACTORS[self.tensor])
        factors: Array = np.maximum.reduce(list(map(np.minimum, each, self.largest_factors)))
        return factors

    def _reaching(self, roles: Sequence[str]) -> Array:
        """The tensor of one element a plane, where these factors are at their largest and the others 1."""
        pointwise = _pointwise(self.job.case)
        planes = {
            role: _largest_of_planes(self.operands[role])
            if role in roles
            else np.ones(pointwise.shapes[role])
            for role in FACTORS[self.tensor]
        }
        return compute(pointwise, planes, self.tensor).reshape(-1)

    @cached_property
    def terms(self) -> int:
        """K: the most terms in any element."""
        return count_terms(self.job.case, self.tensor)
