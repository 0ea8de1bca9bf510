"""The operands of a case. Integer ones are thinned until the sums fit the dtype."""

from collections.abc import Mapping

import numpy as np

from sweep.judge.dtypes import FORMATS
from sweep.judge.fills import INTEGER_FILLS, fill_array, largest_integer
from sweep.judge.terms import FACTORS, count_terms
from sweep.model.case import Case
from sweep.model.errors import BadInput
from sweep.model.job import Array, Job
from sweep.model.keys import OWN_DATA

# Thinning is random, so a thinned sum aims below the limit: in bfloat16 by over five standard deviations.
_HEADROOM = 0.7
# The user's own operands, by role. A lane sets them once, for the case whose fill says so.
own_data: dict[str, Array] = {}


def make_job(case: Case, thinning: Mapping[str, int] | None = None) -> Job:
    if case.fill == OWN_DATA:
        if not own_data:
            raise BadInput("a case on your own tensors runs only under `sweep case --data`")
        return Job(case, {role: own_data[role] for role in case.roles})
    thinning = thinning or thinning_of(case)
    operands = {}
    for role in case.roles:
        shape = case.shapes[role]
        expanded = role == "grad_output" and case.grad_layout == "expanded"
        array = fill_array(
            role, (1,) if expanded else shape, case.fill, case.dtype, thinning[role], case.seed
        )
        operands[role] = np.full(shape, array[0]) if expanded else array
    return Job(case, operands)


def fits_whole(case: Case) -> bool:
    """Whether it plainly needs no thinning: no sum has more terms than the case has elements."""
    format = FORMATS[case.dtype]
    return (
        case.fill not in INTEGER_FILLS or case.elements * largest_integer(format) ** 2 <= format.whole_numbers
    )


def thinning_of(case: Case, focus: str | None = None) -> dict[str, int]:
    """For each role, the n for which one value in n is kept. With `focus`, only that tensor has to fit."""
    thinning = dict.fromkeys(case.shapes, 1)
    if fits_whole(case):
        return thinning
    format = FORMATS[case.dtype]
    for tensor, factors in FACTORS.items():
        if tensor not in ((focus,) if focus else case.tensors):
            continue
        largest_sum: float = count_terms(case, tensor) * largest_integer(format) ** len(factors)
        # An expanded gradient is one number, which cannot be thinned.
        free = [role for role in factors if role != "grad_output" or case.grad_layout != "expanded"]
        if largest_sum <= format.whole_numbers or not free:
            continue
        for role in factors:
            largest_sum /= thinning[role]
        while largest_sum > _HEADROOM * format.whole_numbers:
            thinning[free[0]] *= 2
            largest_sum /= 2
    return thinning
