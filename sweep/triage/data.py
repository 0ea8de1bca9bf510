"""Operands that a few lines of a script can make again."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sweep.judge.dtypes import FORMATS
from sweep.judge.operands import make_job
from sweep.model.case import NAMES, Case
from sweep.model.job import Array, Job

# The text and the function of each. RandomState is frozen, so every release of NumPy gives the same.
_INTEGERS = "rng.choice([-4.0, -3.0, -2.0, -1.0, 1.0, 2.0, 3.0, 4.0], {})"
_Draw = tuple[str, Callable[[np.random.RandomState, Any], Any]]
_DRAWS: dict[str, _Draw] = {
    "integers": (_INTEGERS, lambda rng, shape: rng.choice([-4.0, -3, -2, -1, 1, 2, 3, 4], shape)),
    "normal": ("rng.standard_normal({})", lambda rng, shape: rng.standard_normal(shape)),
    "uniform": ("rng.random_sample({})", lambda rng, shape: rng.random_sample(shape)),
    "ones": ("np.ones({})", lambda rng, shape: np.ones(shape)),
}
_SIGNS: _Draw = ("rng.choice([-1.0, 1.0], {})", lambda rng, shape: rng.choice([-1.0, 1.0], shape))


def simple_data(case: Case, seed: int) -> tuple[Job, list[str]]:
    """A job like the case's own, and the lines that make its operands, not yet rounded."""
    format, own = FORMATS[case.dtype], make_job(case).operands
    fill = "integers" if case.fill == "nonfinite" else case.fill
    text, draw = _SIGNS if fill == "integers" and format.is_half else _DRAWS[fill]
    rng = np.random.RandomState((seed + case.seed) % 2**32)
    lines = [f"rng = np.random.RandomState({(seed + case.seed) % 2**32})"] * (fill != "ones")
    operands: dict[str, Array] = {}
    for role, original in own.items():
        shape, name = original.shape, NAMES[role]
        if role == "grad_output" and case.grad_layout == "expanded":
            values = np.full(shape, draw(rng, 1)[0])
            lines.append(f"{name} = np.full({shape}, {text.format(1)}[0])")
        else:
            values = draw(rng, shape)
            lines.append(f"{name} = {text.format(shape)}")
        for index in np.argwhere(~np.isfinite(original)).tolist():
            values[tuple(index)] = special = original[tuple(index)]
            lines.append(f"{name}{index} = {str(special).replace('nan', 'np.nan').replace('inf', 'np.inf')}")
        operands[role] = format.round(values)
    return Job(case, operands), lines
