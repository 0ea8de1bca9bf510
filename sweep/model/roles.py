"""The operands and the results that a case can have, with one record for each."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from operator import attrgetter
from typing import Any, NamedTuple

from sweep.model.dtypes import QUANTIZED_DTYPES
from sweep.model.fills import FILLS
from sweep.model.geometry import Geometry
from sweep.model.kinds import Shape, links_of
from sweep.model.steps import POST_STEPS


class Tensor(NamedTuple):
    """An operand or a result of one case."""

    role: str
    shape: Shape
    dtype: str
    layout: str


@dataclass(frozen=True)
class OperandRole:
    # Its name in a `Call` and in repro scripts.
    symbol: str
    shape: Callable[[Geometry], Shape]
    layout: Callable[[Geometry], str] = lambda case: "contiguous"
    dtype: Callable[[Geometry], str] = attrgetter("dtype")
    # For an operand that only some cases have: the key that decides, and a test of its value.
    only_if: tuple[str, Callable[[Any], bool]] | None = None


@dataclass(frozen=True)
class ResultRole:
    # The operand whose shape and dtype it has. A gradient is the gradient of that operand.
    like: str
    # What each of its terms multiplies, in the order of thinning. The weight comes last, because each
    # zero in it takes a tap out of the check at every position.
    factors: tuple[str, ...]
    # What is added to the sum of those terms or taken from it, in a case that has it.
    addends: tuple[str, ...] = ()


def _weight_shape(case: Geometry) -> Shape:
    first, second = (case.out_channels, case.in_channels)[:: -1 if case.transposed else 1]
    return first, second // case.groups, *case.kernel


def _if_quantized(dtype: str) -> Callable[[Geometry], str]:
    return lambda case: dtype if case.is_quantized else case.dtype


def _if_a_step_takes(role: str) -> tuple[str, Callable[[str], bool]]:
    return "post", lambda post: any(role in POST_STEPS[name].roles for name in links_of(post))


def _of_batchnorm(symbol: str) -> OperandRole:
    only_if = _if_a_step_takes(symbol)
    return OperandRole(symbol, lambda c: (c.out_channels,), dtype=_if_quantized("float32"), only_if=only_if)


def _of_quantization(symbol: str, per_channel: bool = False, dtype: str = "float32") -> OperandRole:
    return OperandRole(
        symbol,
        lambda case: (case.out_channels if per_channel and case.scales == "channel" else 1,),
        dtype=lambda case: dtype or case.dtype,
        only_if=("dtype", QUANTIZED_DTYPES.__contains__),
    )


def _output_shape(case: Geometry) -> Shape:
    return case.batch, case.out_channels, *case.output_size


_IF_THE_ADDENDS_OWN = "addend_quantization", "own".__eq__
OPERANDS = {
    "input": OperandRole("x", lambda c: (c.batch, c.in_channels, *c.size), attrgetter("input_layout")),
    "weight": OperandRole("w", _weight_shape, attrgetter("weight_layout"), _if_quantized("int8")),
    "bias": OperandRole(
        "b",
        lambda c: (c.out_channels,),
        attrgetter("bias_layout"),
        _if_quantized("int32"),
        only_if=("bias", bool),
    ),
    "grad_output": OperandRole(
        "gy",
        _output_shape,
        attrgetter("grad_layout"),
        only_if=("grads", lambda grads: grads != "none"),
    ),
    "mean": _of_batchnorm("mean"),
    "variance": _of_batchnorm("variance"),
    "gamma": _of_batchnorm("gamma"),
    "beta": _of_batchnorm("beta"),
    # A residual comes from the layers before, so it lies as the input does.
    "addend": OperandRole(
        "addend", _output_shape, attrgetter("input_layout"), only_if=_if_a_step_takes("addend")
    ),
    "input_scale": _of_quantization("sx"),
    "weight_scale": _of_quantization("sw", per_channel=True),
    "output_scale": _of_quantization("sy"),
    "output_zero_point": _of_quantization("zy", dtype=""),
    "addend_scale": replace(_of_quantization("sa"), only_if=_IF_THE_ADDENDS_OWN),
    "addend_zero_point": replace(_of_quantization("za", dtype=""), only_if=_IF_THE_ADDENDS_OWN),
}
# Those of a convolution as PyTorch has it.
PLAIN_ROLES = ("input", "weight", "bias", "grad_output")
RESULTS = {
    "output": ResultRole("grad_output", ("input", "weight"), addends=("bias", "mean", "beta", "addend")),
    "grad_input": ResultRole("input", ("grad_output", "weight")),
    "grad_weight": ResultRole("weight", ("grad_output", "input")),
    "grad_bias": ResultRole("bias", ("grad_output",)),
}
TENSORS = tuple(RESULTS)
SYMBOLS = {role: one.symbol for role, one in OPERANDS.items()}
OPERAND_OF = {name: one.like for name, one in RESULTS.items()}
FACTORS = {name: one.factors for name, one in RESULTS.items()}
# The results of `aten.convolution_backward`, in its order.
ATEN_GRADIENTS = ("grad_input", "grad_weight", "grad_bias")
# The keys that decide which tensors a case has.
DECIDING_KEYS = (*dict.fromkeys(one.only_if[0] for one in OPERANDS.values() if one.only_if), "pre", "fill")


def is_forward_only(dtype: str, pre: str, post: str, fill: str) -> bool:
    """Fused and quantized ops are for inference, and a gradient's sums are too long to be sampled."""
    return dtype in QUANTIZED_DTYPES or pre == "relu" or bool(links_of(post)) or FILLS[fill].sampled


@cache
def tensors_for(*deciding: Any) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The names of the operands and of the results, from the values of DECIDING_KEYS."""
    keys = dict(zip(DECIDING_KEYS, deciding, strict=True))
    if is_forward_only(keys["dtype"], keys["pre"], keys["post"], keys["fill"]):
        keys["grads"] = "none"
    roles = [
        role for role, one in OPERANDS.items() if not one.only_if or one.only_if[1](keys[one.only_if[0]])
    ]
    wanted = [role for role in roles if keys["grads"] == "all" or role in keys["grads"].split("_")]
    return tuple(roles), ("output", *(name for name in TENSORS[1:] if OPERAND_OF[name] in wanted))
