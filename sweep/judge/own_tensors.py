"""The user's own tensors as a source of operands. Nothing is known of their values in advance."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from sweep.judge.reference import Expected, one_element_a_plane
from sweep.judge.sampled import ExpectedAtPlaces
from sweep.judge.stages import compute
from sweep.model.caching import once
from sweep.model.case import Case
from sweep.model.dtypes import FLOAT32, FLOAT64
from sweep.model.job import Array, Job
from sweep.model.roles import FACTORS


@dataclass(frozen=True)
class OwnTensors:
    arrays: Mapping[str, Array]

    def __call__(self, case: Case) -> Job:
        return Job(case, {role: self.arrays[role] for role in case.roles})


def seed_of(operands: Mapping[str, Array]) -> int:
    """Their hash, in 48 bits, which a spreadsheet and JSON keep whole."""
    digest = hashlib.sha256()
    for array in operands.values():
        digest.update(np.ascontiguousarray(array, "<f8").data)
    return int.from_bytes(digest.digest()[:6])


def expected_of(job: Job, tensor: str) -> Expected:
    source = job.case.source
    return (ExpectedOfOwn if source.supplied else ExpectedAtPlaces if source.sampled else Expected)(
        job, tensor
    )


class ExpectedOfOwn(Expected):
    is_arbitrary = True

    @once
    def has_nonfinite(self) -> bool:
        return not all(np.isfinite(array).all() for array in self.job.operands.values())

    @once
    def repetition(self) -> float:
        """A flat part of an image repeats its terms, and so does the gradient of a mean."""
        return prod(_sameness(self.operands[role]) for role in FACTORS[self.tensor])

    def noise(self, part: slice) -> tuple[float | Array, float | Array]:
        # A user's filters and samples differ in size, and no algorithm carries rounding from one to another.
        planes = np.arange(*part.indices(self.values.size)) // prod(self.values.shape[2:])
        # Only a user's values come near the subnormals, which hardware may flush to zero.
        smallest = (FLOAT64 if self.dtype is FLOAT64 else FLOAT32).smallest_normal
        return self.plane_scales[planes], (self.terms + 1) * np.maximum(
            self.plane_factors[planes], 1
        ) * smallest

    @once
    def plane_scales(self) -> Array:
        """The `scale` of each plane of the tensor, from only the operands' planes that reach it."""
        products = self._reaching(FACTORS[self.tensor])
        return np.clip(products, _largest_of_planes(self.sums).reshape(-1), self.scale * self.step)

    @once
    def plane_factors(self) -> Array:
        """Each plane's value is at least the largest of any factor that reaches it."""
        each = (self._reaching([role]) for role in FACTORS[self.tensor])
        factors: Array = np.maximum.reduce(list(map(np.minimum, each, self.largest_factors)))
        return factors

    def _reaching(self, roles: Sequence[str]) -> Array:
        """The tensor of one element a plane, where these factors are at their largest and the others 1."""
        pointwise = one_element_a_plane(self.job.case)
        planes = {
            role: _largest_of_planes(self.operands[role])
            if role in roles
            else np.ones(pointwise.shapes[role])
            for role in FACTORS[self.tensor]
        }
        return compute(pointwise, planes, self.tensor).reshape(-1)


def _sameness(array: Array) -> float:
    """The share of its values, zeros aside, that equal their neighbour on the axis where most do."""
    shares = []
    for axis in range(array.ndim):
        lines = np.moveaxis(array, axis, 0)
        same = (lines[1:] == lines[:-1])[lines[1:] != 0]
        shares.append(float(same.mean()) if same.size else 0)
    return max(shares)


def _largest_of_planes(array: Array) -> Array:
    largest: Array = np.abs(array).max(tuple(range(2, array.ndim)), keepdims=True, initial=0)
    return largest
