"""What one tensor of a case should be, with all that judging needs to know of it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import prod
from typing import ClassVar

import numpy as np

from sweep.judge.diff import flattened
from sweep.judge.like_a_model import LARGEST_UNSCALED, scales_of_result
from sweep.judge.operands import count_terms
from sweep.judge.stages import along_channels, compute, operands_of, spread_of_terms, sum_of_terms
from sweep.model.caching import once
from sweep.model.case import Case
from sweep.model.dtypes import DTYPES, Dtype
from sweep.model.job import Array, Job
from sweep.model.kinds import Shape
from sweep.model.roles import FACTORS


def one_element_a_plane(case: Case) -> Case:
    """A case with one element for each plane: a sample's channel, or a pair of channels in the weight."""
    channels = ("batch", "in_channels", "out_channels", "groups")
    return Case.of(op=case.op, size=1, kernel=1, **{key: getattr(case, key) for key in channels})


@dataclass(frozen=True)
class Taint:
    """Where the NaNs and infinities of the operands go."""

    required: Array
    # The rest of the same samples and channels, as correct kernels multiply by padding zeros.
    allowed: Array

    @classmethod
    def of(cls, job: Job, tensor: str) -> "Taint":
        case = replace(job.case, bias=False)
        pointwise = one_element_a_plane(case)
        space = tuple(range(2, 2 + case.rank))
        required = np.zeros(case.result(tensor).shape, bool)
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
        for role in job.case.addends(tensor):
            marks = ~np.isfinite(along_channels(job.operands[role], case))
            required, allowed = required | marks, allowed | marks
        return cls(required, allowed)


@dataclass
class Expected:
    """One tensor of the reference. Each part is computed when first needed: an exact result needs few."""

    job: Job
    tensor: str
    # Whether nothing is known of the operands, so that sums may cancel or underflow throughout.
    is_arbitrary: ClassVar[bool] = False

    def __post_init__(self) -> None:
        assert self.is_arbitrary == self.job.case.source.supplied, "the user's own tensors need `expected_of`"

    @once
    def dtype(self) -> Dtype:
        return DTYPES[self.job.case.result(self.tensor).dtype]

    @property
    def shape(self) -> Shape:
        return self.job.case.result(self.tensor).shape

    @once
    def step(self) -> float | Array:
        """The power of two by which each element's terms were scaled. It broadcasts to the tensor."""
        gain = prod(self.job.gains.get(role, 1) for role in FACTORS[self.tensor])
        return gain * scales_of_result(self.job.planned, self.tensor) if self._has_scales else gain

    @once
    def _has_scales(self) -> bool:
        return self.job.case.source.like_a_model and not self.job.case.is_quantized

    def steps(self, part: slice) -> float | Array:
        """The `step` of a stretch of the flattened tensor."""
        return self._flat_steps[part] if self._has_scales else self.step

    @once
    def _flat_steps(self) -> Array:
        return flattened(self.step, self.shape)

    @once
    def flat_bias(self) -> Array:
        """The size of each element's bias."""
        return flattened(along_channels(np.abs(self.operands["bias"]), self.job.case), self.shape)

    def release(self) -> None:
        """Let go of the arrays, so that the next case gets memory that is still in the processor's cache."""
        for name in ("values", "rounded", "sums", "spread", "before_the_curve", "_flat_steps", "flat_bias"):
            vars(self).pop(name, None)

    @once
    def has_nonfinite(self) -> bool:
        return self.job.case.source.nonfinite

    @once
    def repetition(self) -> float:
        """The chance that two terms of a sum are the same number."""
        case = self.job.case
        is_expanded = all(case.operand(role).layout == "expanded" for role in FACTORS[self.tensor])
        return float(case.fill == "ones" or is_expanded)

    def noise(self, part: slice) -> tuple[float | Array, float | Array]:
        """The size of the values whose rounding reaches these elements, and what may underflow."""
        return self.scale * self.steps(part), 0

    @once
    def operands(self) -> Mapping[str, Array]:
        """Each NaN and infinity is 0 here: what depends on those is judged apart, by `Taint`."""
        if not self.has_nonfinite:
            return self.job.operands
        return {role: np.nan_to_num(array, posinf=0, neginf=0) for role, array in self.job.operands.items()}

    @once
    def taint(self) -> "Taint":
        return Taint.of(self.job, self.tensor)

    @once
    def values(self) -> Array:
        return compute(self.job.case, self.operands, self.tensor)

    @once
    def rounded(self) -> Array:
        return self.dtype.round(self.values)

    @once
    def sums(self) -> Array:
        """S: each element's sum of the absolute values of its terms, which its rounding error follows."""
        case, operands = self.job.case, self.operands
        if not case.features and all(array.min(initial=0) >= 0 for array in operands.values()):
            return self.values
        return sum_of_terms(case, operands, self.tensor)

    @once
    def spread(self) -> Array:
        """Q: each element's root of the sum of its squared terms."""
        if not self.job.case.is_curved:
            return spread_of_terms(self.job.case, self.operands, self.tensor)
        return self.carried(self.before_the_curve.spread.reshape(-1), slice(None)).reshape(self.shape)

    @once
    def before_the_curve(self) -> "Expected":
        case = replace(self.job.case.before_the_curve, grads="none")
        operands = {role: self.job.operands[role] for role in case.roles}
        job = replace(self.job, case=case, operands=operands, rerun_of=self.job.planned)
        return type(self)(job, self.tensor)

    def carried(self, error: Array, part: slice, of_result: float = 0, of_inner: float = 0) -> Array:
        """How far an error before the first curved step can move some elements of the flattened output.

        Each step adds an error of its own: these shares of its result and of the values inside it.
        """
        case, head = self.job.case, self.before_the_curve
        values = head.values.reshape(-1)[part]
        for step in case.post_steps[len(head.job.case.post_steps) :]:
            more = [
                np.broadcast_to(one, self.shape).flat[part] for one in operands_of(step, case, self.operands)
            ]
            result, ends = step.reference(values, *more), (values - error, values + error)
            extremes = [step.reference(one, *more) for one in (*ends, np.clip(step.lowest_at, *ends))]
            inner = step.inner_size(np.abs(values), *map(np.abs, more))
            error = np.abs(extremes - result).max(axis=0) + of_result * np.abs(result) + of_inner * inner
            values = result
        return error

    @once
    def largest_sum(self) -> float:
        """In steps."""
        planes = self.sums.max(tuple(range(2, self.sums.ndim)), keepdims=True, initial=0)
        return float((planes / self.step).max(initial=0))

    @once
    def largest_factors(self) -> list[float]:
        return [float(np.abs(self.operands[role]).max(initial=0)) for role in FACTORS[self.tensor]]

    @once
    def scale(self) -> float:
        """The largest sum in steps, or product of two values of the factors, even if they never meet."""
        if self._has_scales:
            return max(self.largest_sum, LARGEST_UNSCALED ** len(FACTORS[self.tensor]))
        return max(self.largest_sum, prod(self.largest_factors) / float(self.step))

    @once
    def terms(self) -> int:
        """K: the most terms in any element."""
        return count_terms(self.job.case, self.tensor)
