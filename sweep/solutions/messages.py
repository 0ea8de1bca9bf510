"""What goes between a check and its two workers."""

import hashlib
from dataclasses import dataclass
from typing import Any

from sweep.judge.whole import Distance
from sweep.model.case import Case
from sweep.model.job import Array, Computed
from sweep.model.kinds import Shape


@dataclass(frozen=True)
class Problem:
    given: Shape
    # The given shape, cut to each limit.
    cuts: list[Shape]
    dtype: str
    # Whether it draws random numbers, as dropout does, until it is told to evaluate.
    draws: bool


@dataclass(frozen=True)
class Setting:
    """The same for both modules."""

    dtype: str
    is_converted: bool
    evaluates: bool

    def prepared(self, module: Any, device: Any = None) -> Any:
        import torch

        module = module.to(device, getattr(torch, self.dtype) if self.is_converted else None)
        return module.eval() if self.evaluates else module


@dataclass(frozen=True)
class Truth:
    """The reference's outputs and gradients in float64, by their names."""

    # Its first convolution.
    case: Case
    # As torch.save wrote them.
    inputs: bytes
    values: dict[str, Array]
    dtypes: dict[str, str]
    allowed: dict[str, Distance]
    weights: dict[str, str]
    changes_its_inputs: bool


@dataclass(frozen=True)
class Attempt:
    """The solution's results."""

    results: dict[str, Computed]
    weights: dict[str, str]


def weights_of(module: Any) -> dict[str, str]:
    """A hash of each parameter, by which a solution's is matched with the reference's."""
    from sweep.networks.torch_results import as_arrays

    arrays = as_arrays(dict(module.named_parameters()))
    return {
        name: hashlib.sha256(f"{one.shape}".encode() + one.tobytes()).hexdigest()
        for name, one in arrays.items()
    }
