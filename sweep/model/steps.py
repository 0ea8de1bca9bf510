"""The steps that a case can have around its convolution, with one record for each.

The functions are the reference, in float64. No device shares them, and repro scripts hold copies of them.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from math import erfc, inf
from typing import Any

import numpy as np

# With it a batch norm's square roots can be exact.
BATCHNORM_EPSILON = 0.25
# The default of PyTorch, ONNX and JAX.
LEAKY_SLOPE = 0.01


def batchnorm(y: Any, mean: Any, variance: Any, gamma: Any, beta: Any) -> Any:
    return (y - mean) * (gamma / np.sqrt(variance + BATCHNORM_EPSILON)) + beta


def add(y: Any, addend: Any) -> Any:
    return y + addend


def relu(y: Any) -> Any:
    return np.clip(y, 0, np.inf)


def relu6(y: Any) -> Any:
    return np.clip(y, 0, 6)


def leaky_relu(y: Any) -> Any:
    return np.where(y < 0, LEAKY_SLOPE * y, y)


def sigmoid(y: Any) -> Any:
    return np.exp(-np.logaddexp(0, -y))


def silu(y: Any) -> Any:
    return y * sigmoid(y)


def gelu(y: Any) -> Any:
    return y * np.vectorize(erfc, [float])(-y / np.sqrt(2)) / 2


def hardswish(y: Any) -> Any:
    return y * np.clip(y + 3, 0, 6) / 6


@dataclass(frozen=True)
class Step:
    """An op on each element of the convolution's result."""

    reference: Callable[..., Any]
    # The operands that enter here. The reference gets them after the result so far.
    roles: tuple[str, ...] = ()
    # An error in its input shows only while that input lies in this range.
    shows: tuple[float, float] = (-inf, inf)
    # Whether its result has to be rounded even on whole numbers.
    is_curved: bool = False
    # It falls up to this input and rises from there.
    lowest_at: float = -inf
    # How large the values inside it are, whose rounding reaches the result. It gets absolute values.
    inner_size: Callable[..., Any] = lambda y: 0

    @property
    def is_capped(self) -> bool:
        """Whether large inputs hide an error, as they do past the 6 of relu6."""
        return self.shows[1] < inf


POST_STEPS = {
    "batchnorm": Step(
        batchnorm,
        ("mean", "variance", "gamma", "beta"),
        inner_size=lambda y, mean, *rest: batchnorm(y, -mean, *rest),
    ),
    "add": Step(add, ("addend",), inner_size=add),
    "relu": Step(relu, shows=(0, inf)),
    "relu6": Step(relu6, shows=(0, 6)),
    "leaky_relu": Step(leaky_relu, shows=(0, inf), is_curved=True),
    "sigmoid": Step(sigmoid, shows=(-2, 2), is_curved=True, inner_size=np.ones_like),
    "silu": Step(silu, shows=(0, inf), is_curved=True, lowest_at=-1.278465, inner_size=np.abs),
    "gelu": Step(gelu, shows=(0, inf), is_curved=True, lowest_at=-0.751792, inner_size=np.abs),
    "hardswish": Step(hardswish, shows=(0, inf), is_curved=True, lowest_at=-1.5, inner_size=np.abs),
}


def reflect(places: Any, length: Any) -> Any:
    return length - 1 - np.abs(length - 1 - np.abs(places))


def replicate(places: Any, length: Any) -> Any:
    return np.clip(places, 0, length - 1)


def circular(places: Any, length: Any) -> Any:
    return places % length


@dataclass(frozen=True)
class Border:
    """A padding that repeats values of the input."""

    # For places on an axis of this length, those within it whose values they get.
    source: Callable[[Any, Any], Any]
    # The widest padding that an axis of this length can have, and that rule in words.
    widest: Callable[[int], float] = lambda length: inf
    rule: str = ""


BORDERS = {
    "reflect": Border(reflect, lambda length: length - 1, "a padding less than the size"),
    "replicate": Border(replicate),
    "circular": Border(circular, lambda length: length, "a padding of at most the size"),
}
# The steps that do the case's padding as an op of its own.
PAD_STEPS = ("pad", *BORDERS)
# A device that declares the feature `fused` has these. Any other step is a feature of its own.
FUSED_STEPS = ("pad", "batchnorm", "add", "relu", "relu6")


def features_of_steps(names: Iterable[str]) -> frozenset[str]:
    return frozenset("fused" if name in FUSED_STEPS else name for name in names)


def needs_rounding_first(post: Sequence[str]) -> bool:
    """Integer kernels can only clip their sums, so a model stores the sum in 8 bits before any other step."""
    return any(name not in ("relu", "relu6") for name in post)
