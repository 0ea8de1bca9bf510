"""A quick proof that a large result on whole numbers is exact, without the whole reference.

A convolution is linear along its samples and its channels. So a result that is summed along those two axes,
with random weights, equals a convolution of operands that were summed likewise, which is far smaller. Every
element takes part. One wrong element moves its sum by 1 or more, and several cancel only by a chance of
about a millionth. A mismatch convicts nobody: the whole reference then decides.
"""

from dataclasses import replace
from math import prod

import numpy as np

from sweep.judge.fills import fill_array
from sweep.judge.reference import Expected
from sweep.judge.stages import compute
from sweep.model.job import Array
from sweep.model.roles import FACTORS, OPERAND_OF

# Below this many products the whole reference is as quick.
_LEAST_PRODUCTS = 2**23
_SLACK = 2.0**-20
_BATCH, _IN, _OUT = "batch", "in_channels", "out_channels"


def can_project(expected: Expected) -> bool:
    case = expected.job.case
    return (
        case.source.whole
        and case.elements**2 >= _LEAST_PRODUCTS
        and prod(expected.shape) * expected.terms >= _LEAST_PRODUCTS
        and not (case.is_quantized or case.source.sampled or case.source.nonfinite)
        and (case.groups, case.pre, case.post_ops) == (1, "none", ())
        and expected.tensor != "grad_bias"
    )


def is_exact_by_projection(actual: Array, expected: Expected) -> bool:
    case, tensor = expected.job.case, expected.tensor
    axes = {
        "input": (_BATCH, _IN),
        "weight": (_IN, _OUT) if case.transposed else (_OUT, _IN),
        "grad_output": (_BATCH, _OUT),
    }
    first, second = axes[OPERAND_OF[tensor]]
    steps = np.broadcast_to(expected.step, actual.shape)[(slice(None),) * 2 + (slice(1),) * case.rank]
    for values, step in zip(actual, steps.astype(actual.dtype), strict=True):
        if not np.array_equal(values, np.rint(values / step) * step):
            return False
    # The steps are a product of one factor for each axis, which the weights undo.
    steps = steps.reshape(actual.shape[:2])
    weights = {
        key: (1 + fill_array(key, scales.shape, "uniform", "float64", 1, case.seed)) / scales
        for key, scales in ((first, steps[:, 0]), (second, steps[0] / steps[0, 0]))
    }

    def summed(values: Array, keys: tuple[str, str]) -> Array:
        for axis, key in enumerate(keys):
            if key in weights:
                along = np.einsum("a,a...->...", weights[key], values.swapaxes(0, axis))
                values = np.expand_dims(along, axis)
        return values

    operands = {role: summed(expected.operands[role], axes[role]) for role in FACTORS[tensor]}
    if "bias" in case.addends(tensor):
        operands["bias"] = np.array([expected.operands["bias"] @ weights[_OUT] * weights[_BATCH].sum()])
    wanted = compute(replace(case, **dict.fromkeys(weights, 1)), operands, tensor)  # type: ignore[arg-type]
    return bool((np.abs(summed(actual, (first, second)) - wanted) <= _SLACK).all())
