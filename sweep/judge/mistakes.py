"""Which well-known mistake gives the values that a device returned."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sweep.judge.bounds import bounds_of
from sweep.judge.reference import Expected
from sweep.judge.stages import compute
from sweep.model.case import Case
from sweep.model.dtypes import BFLOAT16, FLOAT32
from sweep.model.job import Array, count_poison
from sweep.model.keys import AUTO_PADDINGS
from sweep.model.kinds import NONE, Shape, chain_of
from sweep.model.line import why_invalid
from sweep.model.roles import FACTORS
from sweep.model.steps import BORDERS, PAD_STEPS, POST_STEPS

# Fewer wrong elements agree with some mistake too often by chance.
_ENOUGH = 3
_TF32_PRECISION = 11
_LIKE = 0.1
_MOST_ORDERS = 24

Guess = tuple[str, Callable[[], Array]]


class Resemblance(NamedTuple):
    words: str
    # Whether the values are just what one mix-up of axes, operands or keys gives.
    is_a_mix_up: bool = False


def find_resemblance(actual: Array, expected: Expected, errors: Array, bound: Array) -> Resemblance | None:
    """`errors` marks the wrong elements, and `bound` is how far rounding may move each."""
    got, wanted = actual[errors].astype(np.float64), expected.values[errors]
    if count_poison(actual) == got.size:
        return Resemblance("never written")
    if not np.isfinite(got).any():
        return Resemblance("NaN" if np.isnan(got).all() else "not finite")
    if not got.any():
        return Resemblance("zero")
    if got.size < _ENOUGH or expected.has_nonfinite:
        return None
    for resemblance, guess in _guesses(expected):
        if np.array_equal(values := guess(), expected.values):
            continue  # on this case that mistake changes nothing
        # A mistake must account for the right elements too, unless it fits many wrong ones.
        fits = np.abs(actual - values) <= bound + expected.dtype.unit * np.abs(values)
        if fits[errors].all() and (fits.all() or len(np.unique(got)) > 4 * _ENOUGH):
            return resemblance
    if len(np.unique(wanted)) >= _ENOUGH and np.isfinite(got).all():
        factor, offset = got @ wanted / (wanted @ wanted), np.mean(got - wanted)
        if (
            abs(factor - 1) > 1e-4
            and (np.abs(got - factor * wanted) <= (1 + abs(factor)) * bound[errors]).all()
        ):
            return Resemblance(f"off by a constant factor of {factor:.4g}")
        if (np.abs(got - offset - wanted) <= 2 * bound[errors]).all() and abs(offset) > 4 * bound.max():
            return Resemblance(f"off by a constant {offset:+.4g}")
    return None


def find_reordering(actual: Array, expected: Expected) -> str:
    """The order of axes in which a result of the wrong shape is right, if there is one."""
    if actual.size < _ENOUGH or actual.ndim < 3 or sorted(actual.shape) != sorted(expected.values.shape):
        return ""
    swapped, last = partial(np.swapaxes, axis1=-2, axis2=-1), partial(np.moveaxis, source=1, destination=-1)
    orders: dict[str, Callable[[Array], Array]] = {
        "in NHWC order": last,
        "with height and width swapped": swapped,
        "in NHWC order, with height and width swapped": lambda values: last(swapped(values)),
        "permuted once too often from NHWC to NCHW": partial(np.moveaxis, source=-1, destination=1),
        "with its first two axes swapped": partial(np.swapaxes, axis1=0, axis2=1),
    }
    bound = bounds_of(expected, slice(0, actual.size)).narrow.reshape(expected.values.shape)
    for words, reorder in orders.items():
        if (values := reorder(expected.values)).shape == actual.shape:
            # A long sum's bound alone would pass any order.
            errors = np.abs(actual - values)
            if (errors <= reorder(bound)).all() and errors.sum() <= _LIKE * np.abs(values).sum():
                return words
    return ""


def _guesses(expected: Expected) -> Iterator[tuple[Resemblance, Callable[[], Array]]]:
    for words, guess in _mistakes(expected):
        yield Resemblance(f"equal to the reference {words}", is_a_mix_up=True), guess
    for words, changes in _deployment_mistakes(expected):
        yield Resemblance(f"equal to the reference {words}"), partial(_with, expected, **changes)
    for role in expected.job.case.addends(expected.tensor):
        for words, factor in (("missing", 0), ("added twice", 2)):
            changed = {role: factor * expected.operands[role]}
            yield Resemblance(f"the {role} is {words}"), partial(_with, expected, **changed)
    if not (expected.job.case.source.whole or expected.job.case.is_quantized):
        yield from ((Resemblance(words), guess) for words, guess in _narrowings(expected))


def _deployment_mistakes(expected: Expected) -> Iterator[tuple[str, dict[str, Any]]]:
    case, operands = expected.job.case, expected.operands
    if case.pre == "relu":
        yield "without the relu before it", {"pre": NONE}
    if case.pre in BORDERS:
        yield from ((f"with pre={other}", {"pre": other}) for other in PAD_STEPS if other != case.pre)
    for name in case.post_ops:
        yield f"without its {name}", {"post": chain_of([one for one in case.post_ops if one != name])}
        for other, step in POST_STEPS.items():
            if not (step.roles or POST_STEPS[name].roles or other in case.post_ops):
                swapped = chain_of([other if one == name else one for one in case.post_ops])
                yield f"with {other} for its {name}", {"post": swapped}
    for order in itertools.islice(itertools.permutations(case.post_ops), 1, _MOST_ORDERS):
        yield f"with its ops in the order {chain_of(order)}", {"post": chain_of(order)}
    if case.padding in AUTO_PADDINGS:
        (other,) = set(AUTO_PADDINGS) - {case.padding}
        yield f"with padding={other}", {"padding": other}
    if case.zero_point:
        yield "with the input's zero point ignored", {"zero_point": 0}
    if case.zero_point and not case.transposed and min(map(min, case.pads)) >= 0:
        padded = np.pad(operands["input"], [(0, 0), (0, 0), *case.pads])
        no_padding = {"size": padded.shape[2:], "padding": (0,) * case.rank, "padding_after": None}
        yield "padded with a stored 0, not with the zero point", {"input": padded, **no_padding}
    if case.scales == "channel":
        first = np.full_like(operands["weight_scale"], operands["weight_scale"][0])
        yield "with the first channel's scale for all", {"weight_scale": first}


def _with(expected: Expected, **changes: object) -> Array:
    return compute_with(expected.job.case, expected.operands, expected.tensor, **changes)


def _mistakes(expected: Expected) -> Iterator[Guess]:
    case, values = expected.job.case, expected.values
    if expected.tensor == "grad_bias":
        return
    given = partial(_with, expected)

    def with_weight(change: Callable[[Array], Array]) -> Callable[[], Array]:
        if expected.tensor == "grad_weight":
            return lambda: change(values)
        return lambda: given(weight=change(expected.operands["weight"]))

    axes = tuple(range(2, 2 + case.rank))
    yield "with the kernel flipped", with_weight(partial(np.flip, axis=axes))
    for axis, name in zip(reversed(axes), ("width", "height", "depth"), strict=False):
        yield f"with the kernel flipped along its {name}", with_weight(partial(np.flip, axis=axis))
    yield "with the weight's first two axes swapped", with_weight(partial(_swapped, 0, 1))
    yield "in NHWC order", lambda: np.moveaxis(values, 1, -1).reshape(values.shape)
    yield "in NCHW order, taken for NHWC", partial(_from_channels_last, values)
    for role in FACTORS[expected.tensor]:
        operand = expected.operands[role]
        reordered = np.moveaxis(operand, 1, -1).reshape(operand.shape)
        yield f"with its {role} in NHWC order, taken for NCHW", partial(given, **{role: reordered})
    if case.rank > 1:
        yield "with height and width swapped", partial(_swapped, -2, -1, values)
        yield (
            "in NHWC order, with height and width swapped",
            lambda: values.swapaxes(1, -1).reshape(values.shape),
        )
        yield "with the kernel's height and width swapped", with_weight(partial(_swapped, -2, -1))
    for key, plain in (("stride", 1), ("padding", 0), ("dilation", 1)):
        own = case.numbers(key)
        others = {(plain,) * case.rank: f"with the {key} ignored"}
        if case.rank > 1:
            *depth, height, width = own
            others.setdefault((*depth, width, height), f"with height and width swapped in the {key}")
            others.setdefault((*depth, height, height), f"with the height's {key} on both axes")
            others.setdefault((*depth, width, width), f"with the width's {key} on both axes")
            others.setdefault((*depth, plain, width), f"with the height's {key} ignored")
            others.setdefault((*depth, height, plain), f"with the width's {key} ignored")
        yield from (
            (words, partial(given, **{key: other})) for other, words in others.items() if other != own
        )


def _swapped(one: int, other: int, values: Array) -> Array:
    return values.swapaxes(one, other).reshape(values.shape)


def _from_channels_last(values: Array) -> Array:
    return np.moveaxis(values.reshape(values.shape[0], *values.shape[2:], values.shape[1]), -1, 1)


def _narrowings(expected: Expected) -> Iterator[Guess]:
    factors = FACTORS[expected.tensor]
    addends = expected.job.case.addends(expected.tensor)
    choices = [factors, (*factors, *addends), *((role,) for role in (*addends, *factors))]
    names = {BFLOAT16.precision: "bfloat16", _TF32_PRECISION: "TF32 or float16", FLOAT32.precision: "float32"}
    for precision, name in names.items():
        if precision >= expected.dtype.precision:
            continue
        for cut in (np.rint, np.trunc):
            shorten = partial(_shortened, precision, cut)
            yield f"as if rounded to {name}", partial(shorten, expected.values)
            for roles in dict.fromkeys(choices):
                narrow = {role: shorten(expected.operands[role]) for role in roles}
                what = "computed" if set(roles) >= set(factors) else f"its {roles[0]} were held"
                yield f"as if {what} in {name}", partial(_with, expected, **narrow)


def _shortened(precision: int, cut: Callable[[Array], Array], values: Array) -> Array:
    fraction, exponent = np.frexp(values.astype(np.float64))
    shortened: Array = np.ldexp(cut(np.ldexp(fraction, precision)), exponent - precision)
    return shortened


def narrow_by_size(actual: Array, expected: Expected) -> str:
    """Names a precision for errors that no single rounding reproduces, as a narrow accumulator's."""
    error = np.max(np.abs(actual - expected.values) / np.maximum(expected.sums, 1e-30))
    precision = -np.log2(max(error, 1e-30))
    name = "bfloat16" if precision < 10.5 else "TF32 or float16" if precision < 19 else "float32"
    return f"errors as large as if computed in {name}"


def compute_with(case: Case, operands: Mapping[str, Array], tensor: str, **changes: Any) -> Array:
    """`changes` are operands by role, and keys. All is cut or padded to the shape that it should have."""
    shape = case.result(tensor).shape
    operands = {role: changes.pop(role, values) for role, values in operands.items()}
    case = replace(case, **changes)
    if why_invalid(case):
        return np.zeros(shape)
    operands = {
        role: _fit(values, case.shapes[role]) for role, values in operands.items() if role in case.shapes
    }
    return _fit(compute(case, operands, tensor), shape)


def _fit(values: Array, shape: Shape) -> Array:
    if values.shape == shape:
        return values
    fitted = np.zeros(shape)
    common = tuple(slice(min(lengths)) for lengths in zip(shape, values.shape, strict=True))
    fitted[common] = values[common]
    return fitted
