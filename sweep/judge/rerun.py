"""A second set of operands, for a tensor on which the case's own could have hidden a bug."""

import dataclasses
from functools import reduce
from math import fsum

import numpy as np

from sweep.judge.fills import fill_array
from sweep.judge.operands import count_terms, make_job, thinning_of
from sweep.model.case import Case
from sweep.model.job import Array, Job
from sweep.model.kinds import Shape
from sweep.model.roles import FACTORS

# These sum over the samples and the positions, so thinning leaves whole rows and samples out of them.
SUMMED_OVER_POSITIONS = ("grad_weight", "grad_bias")


def hides_upstream(case: Case, tensor: str) -> bool:
    """Whether an expanded gradient was drawn as 1, which a shortcut for `.sum().backward()` would assume."""
    if case.grad_layout != "expanded" or tensor == "output" or case.fill not in ("integers", "nonfinite"):
        return False
    return bool(fill_array("grad_output", (1,), case.fill, case.dtype, 1, case.seed)[0] == 1)


@dataclasses.dataclass(frozen=True)
class Rerun:
    """Integers that are thinned for one tensor alone. Tensors with equal reruns share a job."""

    case: Case
    thinning: tuple[tuple[str, int], ...]
    # The thinned operand whose kept values gather at the edges, and how many each channel keeps.
    at_edges: tuple[str, int] | None

    @classmethod
    def of(cls, case: Case, tensor: str) -> "Rerun | None":
        """Returns None where the case's own operands are the best there are."""
        if case.source.sampled or case.fill == "zeros":
            return None
        thinning = thinning_of(_on_integers(case), focus=tensor)
        thinned = [role for role in FACTORS[tensor] if thinning[role] > 1]
        at_edges = None
        if thinned and tensor in SUMMED_OVER_POSITIONS:
            at_edges = thinned[0], count_terms(case, tensor) // thinning[thinned[0]]
        elif (
            case == _on_integers(case) and thinning == thinning_of(case) and not hides_upstream(case, tensor)
        ):
            return None
        return cls(case, tuple(thinning.items()), at_edges)

    def job(self) -> Job:
        case = _on_integers(self.case)
        operands = self._operands(case)
        if hides_upstream(case, case.tensors[-1]):
            operands["grad_output"] = -operands["grad_output"]
        return Job(case, operands, rerun_of=self.case)

    def _operands(self, case: Case) -> dict[str, Array]:
        thinning = dict(self.thinning)
        if self.at_edges is None:
            return make_job(case, thinning).operands
        role, kept = self.at_edges
        operands = make_job(case, thinning | {role: 1}).operands
        shape = operands[role].shape
        # Half of the values lie anywhere, and half where borders and tails go wrong.
        chance = 0.5 / thinning[role] + 0.5 * kept * _nearness_to_edges(shape)
        lots = fill_array(f"{role} mask", shape, "uniform", "float32", 1, case.seed)
        operands[role] = np.where(lots < chance, operands[role], np.float32(0))
        return operands


def _on_integers(case: Case) -> Case:
    """A model's signs and zeros stay, since they may be what picks the kernel."""
    is_like_a_model = case.source.like_a_model and not case.is_quantized
    return dataclasses.replace(case, fill="model_exact" if is_like_a_model else "integers")


def _nearness_to_edges(shape: Shape) -> Array:
    """Shares of the samples and positions that add up to 1, largest at the first and last of each axis."""

    def shares(length: int) -> Array:
        weights: Array = 1 / np.minimum(np.arange(1, length + 1), np.arange(length, 0, -1)) ** 2
        return weights / fsum(weights)

    nearness: Array = reduce(np.multiply.outer, map(shares, (shape[0], 1, *shape[2:])))
    return nearness
