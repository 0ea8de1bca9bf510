"""A smaller case on the user's own tensors, whose operands are cut out of them."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from sweep.judge.own_tensors import seed_of
from sweep.model.case import Case
from sweep.model.dtypes import DTYPES
from sweep.model.job import Job

# With another value of these, the tensors would no longer be the user's.
FIXED_KEYS = ("fill", "seed", "dtype", "zero_point")


def slices_of(job: Job, case: Case) -> Iterator[Job]:
    """The start of each operand, and then its end. There is none if the case needs more than the job has."""
    spare = {role: np.subtract(job.case.shapes.get(role, -1), case.shapes[role]) for role in case.roles}
    if any(role not in job.operands or (spare[role] < 0).any() for role in case.roles):
        return
    for is_the_end in (False, True):
        operands = {}
        for role in case.roles:
            starts = spare[role] * is_the_end
            window = tuple(map(slice, starts, starts + case.shapes[role]))
            operands[role] = np.ascontiguousarray(job.operands[role][window])
        too_large = {
            role: reached
            for role, reached in job.too_large.items()
            if role in operands and np.abs(operands[role]).max(initial=0) >= DTYPES[case.dtype].largest
        }
        yield Job(replace(case, seed=seed_of(operands)), operands, too_large=too_large)
