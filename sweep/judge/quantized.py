"""The operands of a quantized case, and those of a batch norm.

On whole numbers nothing has to be rounded. With i and j drawn from 1 and 2 of either sign, an input is stored
as its zero point plus i, with the scale 4. A weight is stored as n * j, with the scale 1 / (8n). The output
has the scale 1/2, so it is stored as its zero point plus the sum of the products i * j. A batch norm's
variance and gamma make it multiply by a whole number.
"""

from math import prod, sqrt

import numpy as np

from sweep.judge.fills import fill_array
from sweep.judge.like_a_model import pruned, rectified
from sweep.model.case import Case
from sweep.model.dtypes import DTYPES, QUANTIZED_DTYPES
from sweep.model.job import Array
from sweep.model.steps import needs_rounding_first

# The most by which a batch norm on whole numbers multiplies.
BATCHNORM_GAIN = 4
# With `integers`, the real value of one step of the output.
_STEP = 0.5
# The usual distance of a stored value from the zero point, for the other fills.
_SPREAD = 32
# Weights of seven bits keep the sum of two products within 16 bits.
SEVEN_BITS = 63


def _draw(case: Case, role: str, fill: str, thinning: int = 1, like: str = "") -> Array:
    return fill_array(role, case.shapes[like or role], fill, "float64", thinning, case.seed)


def _ones_and_twos(case: Case, role: str, thinning: int = 1) -> Array:
    """The values have either sign."""
    values = _draw(case, role, "integers", thinning)
    halved: Array = np.sign(values) * np.ceil(np.abs(values) / 2)
    return halved


def batchnorm_operand(case: Case, role: str) -> Array:
    """`variance` or `gamma`. On whole numbers the square root is 1 or 2, and gamma is 2 or 4."""
    if not case.source.whole:
        values = _draw(case, role, "uniform") + 0.5 if role == "variance" else _draw(case, role, "normal")
    elif role == "variance":
        values = np.where(_draw(case, role, "integers") > 0, 3.75, 0.75)
    else:
        values = 2 * _ones_and_twos(case, role)
    return DTYPES[case.operand(role).dtype].round(values)


def most_terms(case: Case) -> int:
    """How many terms a sum of `integers` may have. One has a deviation of 2.5 steps of the output.

    A sum that saturates is only hidden. But a library may store the sum in 8 bits before a further
    step, where saturating would change the result, so there the range must hold nine deviations.
    """
    return 32 if needs_rounding_first(case.post_ops) else 256


def quantized_operands(case: Case, thinning: int, terms: int) -> dict[str, Array]:
    made = _exact(case, thinning) if case.fill == "integers" else _to_be_rounded(case, terms)
    return {
        role: DTYPES[dtype].round(np.array(np.broadcast_to(made[role], shape), np.float64, order="C"))
        for role, shape, dtype, _ in case.operands
    }


def _exact(case: Case, thinning: int) -> dict[str, Array]:
    """In real values the input is 4i and the weight j/8, for i and j of ±1 and ±2."""
    least, greatest = QUANTIZED_DTYPES[case.dtype]

    def stored(steps: Array, reach: int, zero_point: int = case.zero_point) -> Array:
        fits = least <= zero_point - reach, zero_point + reach <= greatest
        return zero_point + (steps if all(fits) else np.abs(steps) if fits[1] else -np.abs(steps))

    # The channels' stored weights and scales differ, and their products do not. Even weights lose nothing
    # where a library halves them against saturation.
    draws = _draw(case, "weight_scale", "uniform", like="bias")
    widths = (
        np.array([2.0, 4.0, 8.0])[(3 * draws).astype(int)]
        if case.scales == "channel"
        else np.full(case.out_channels, 2.0)
    )
    made = {
        "input": stored(_ones_and_twos(case, "input", thinning), 2),
        "weight": _ones_and_twos(case, "weight") * by_filter(widths, case),
        "bias": widths * _ones_and_twos(case, "bias"),
        "input_scale": np.array(8 * _STEP),
        "weight_scale": 0.125 / widths[: prod(case.shapes["weight_scale"])],
        "output_scale": np.array(_STEP),
        "output_zero_point": np.array(case.zero_point),
    }
    if "add" in case.post_ops:
        zero_point = _another_zero_point(case) if "addend_zero_point" in case.roles else case.zero_point
        made["addend"] = stored(_draw(case, "addend", "integers"), 4, zero_point)
        made |= {"addend_scale": np.array(3 * _STEP), "addend_zero_point": np.array(zero_point)}
    if "batchnorm" in case.post_ops:
        made |= {role: batchnorm_operand(case, role) for role in ("variance", "gamma")}
        made |= {role: _STEP * _ones_and_twos(case, role) for role in ("mean", "beta")}
    return made


def by_filter(values: Array, case: Case) -> Array:
    """A value for each output channel, in a shape that broadcasts to the weight's."""
    if case.transposed:
        values = np.repeat(values.reshape(case.groups, -1), case.in_channels // case.groups, axis=0)
    return values.reshape(len(values), -1, *[1] * case.rank)


def _to_be_rounded(case: Case, terms: int) -> dict[str, Array]:
    """`model` and `large` use all 8 bits of the weight, and `large` lies at the ends of the stored range."""
    least, greatest = QUANTIZED_DTYPES[case.dtype]
    x, w, spread = _draw(case, "input", "normal"), _draw(case, "weight", "normal"), 24.0 * _SPREAD
    scales = _draw(case, "weight_scale", "uniform")
    if case.fill == "large":
        made = {
            "input": np.where(x > 0, greatest, least) - np.clip(8 * x, -31, 31),
            "weight": np.where(w > 0, 127, -128) - np.clip(8 * w, -31, 31),
        }
        # Powers of two, so that only the last rounding is inexact.
        spread, scales = 2.0**14, np.where(scales < 0.5, 2.0**-10, 2.0**-9)
        steps = 2.0 ** (terms.bit_length() // 2) * spread / _SPREAD
    elif case.fill == "model":
        # After a relu the values lie on one side of the zero point: the side that has room for them.
        room = max(greatest - case.zero_point, least - case.zero_point, key=abs)
        made = {
            "input": case.zero_point + room / 3 * (x if case.pre == "relu" else rectified(x)),
            "weight": np.clip(56 * pruned(w, "weight", 2 * case.seed), -127, 127),
        }
        spread = abs(room) / 3 * 28
        scales, steps = (scales + 0.5) * 0.004, sqrt(terms) * spread / _SPREAD
    else:
        made = {"input": case.zero_point + _SPREAD * x, "weight": np.clip(24 * w, -SEVEN_BITS, SEVEN_BITS)}
        scales, steps = (scales + 0.5) * 0.004, sqrt(terms) * spread / _SPREAD
    # With this step of the output, relu6 clips a good part of it.
    step, usual = (2.0**-3, 2.0**-9) if case.fill == "large" else (0.15, 0.004)
    return made | {
        "bias": spread * _draw(case, "bias", "normal"),
        "input_scale": np.array(step / (usual * steps)),
        "weight_scale": scales,
        "output_scale": np.array(step),
        "output_zero_point": np.array(_another_zero_point(case)),
    }


def _another_zero_point(case: Case) -> int:
    """In a model it is seldom the input's."""
    usual = QUANTIZED_DTYPES[case.dtype][0] + 117
    return usual + (case.zero_point == usual)
