"""PyTorch's convolution ops, as a profiler's trace and `sweep.capture` meet them."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sweep.cases.importers.imported import (
    CONVOLUTION,
    Skip,
    about_a_slope,
    dtype_of_operands,
    grads_for,
    valid_case,
)
from sweep.model.case import Case, keys_of_aten_call
from sweep.model.kinds import Shape, chain_of
from sweep.model.layouts import layout_of
from sweep.model.steps import POST_STEPS

BACKWARD = "aten::convolution_backward"
_GENERAL = "stride padding dilation transposed output_padding groups"
_PLAIN = "input weight bias padding stride dilation groups"
_RELU = "input weight bias stride padding dilation groups"
_ADD_RELU = "input weight addend alpha bias stride padding dilation groups"
_BINARY = "weight bias padding stride dilation groups binary alpha unary limits algorithm"
# The names of the leading arguments of each op that can be read.
SIGNATURES = {
    "aten::convolution": f"input weight bias {_GENERAL}",
    "aten::_convolution": f"input weight bias {_GENERAL}",
    BACKWARD: f"grad_output input weight bias_sizes {_GENERAL} mask",
    "aten::mkldnn_convolution": _PLAIN,
    "aten::miopen_convolution": _PLAIN,
    "aten::cudnn_convolution": "input weight padding stride dilation groups",
    "aten::cudnn_convolution_relu": _RELU,
    "aten::miopen_convolution_relu": _RELU,
    "aten::cudnn_convolution_add_relu": _ADD_RELU,
    "aten::miopen_convolution_add_relu": _ADD_RELU,
    # A trace holds neither an overload's name nor strings, so only a capture meets these three.
    "mkldnn::_convolution_pointwise.default": f"{_PLAIN} unary limits algorithm",
    "mkldnn::_convolution_pointwise.binary": f"input addend {_BINARY}",
    "mkldnn::_convolution_pointwise_.binary": f"addend input {_BINARY}",
}
# They pack a weight, or tell of a packed one.
_NO_CALL = re.compile(
    r"(pre|un)pack|reorder|[123]d_(stride|padding|output_padding|dilation|groups|transpose)$"
)

# TorchScript calls these kernels without PyTorch's dispatcher. Its own leaves one trace: an empty float
# tensor in oneDNN's layout, which stands for the bias.
HIDDEN_BY_FREEZING = Skip(
    "torch.jit.optimize_for_inference hides its arguments; record the model before that"
)
HIDDEN_BY_FUSION = Skip("oneDNN's graph fusion hides what it runs; record the model without that fusion")


class OperandFacts(NamedTuple):
    shape: Shape
    # Empty for a tensor in a library's own layout.
    strides: Shape
    dtype: str

    def layout(self, may_be_expanded: bool = False) -> str:
        return layout_of(self.shape, self.strides, may_be_expanded) if self.strides else "contiguous"


def is_a_convolution(name: str) -> bool:
    op = name.partition("::")[2]
    return op.isidentifier() and bool(CONVOLUTION.search(op)) and not _NO_CALL.search(op)


def arguments_of(name: str, values: Sequence[Any]) -> dict[str, Any]:
    return dict(zip(SIGNATURES[name].split(), values, strict=False))


def case_of_call(name: str, given: Mapping[str, Any], **keys: Any) -> tuple[Case, list[str]]:
    """The case, and what it goes without. `keys` are those that the arguments do not tell."""
    x, w = given["input"], given["weight"]
    if len(x.shape) != len(w.shape):
        raise Skip("its weight is packed; record the model before it is optimized")
    steps, left_out = _fused_steps(name, given)
    own = {"bias": bool(given.get("bias")), "grads": "none", "post": chain_of(steps)}
    own |= {
        "dtype": dtype_of_operands(x.dtype, w.dtype),
        "input_layout": x.layout(),
        "weight_layout": w.layout(),
    }
    if name == BACKWARD:
        wanted = [
            role for role, asked in zip(("input", "weight", "bias"), given["mask"], strict=True) if asked
        ]
        own["bias"] = "bias" in wanted or any(given["bias_sizes"] or ())
        own |= {"grads": grads_for(wanted), "grad_layout": given["grad_output"].layout(may_be_expanded=True)}
    numbers = {"transposed": False, "output_padding": [0], **given}
    geometry = keys_of_aten_call(x.shape, w.shape, *(numbers[key] for key in _GENERAL.split()))
    return valid_case(numbers["transposed"], len(x.shape) - 2, **geometry | own | keys), left_out


def _fused_steps(name: str, given: Mapping[str, Any]) -> tuple[list[str], list[str]]:
    """The steps that a case holds, and the others."""
    ops = [given.get("binary", "add")] if "addend" in given else []
    ops.append("relu" if name.endswith("_relu") else given.get("unary") or "none")
    if ops[-1] == "hardtanh" and list(given["limits"]) == [0, 6]:
        ops[-1] = "relu6"
    elif ops[-1] == "gelu" and given.get("algorithm") == "tanh":
        ops[-1] = "gelu by tanh"
    ops = [{"swish": "silu"}.get(op, op) for op in ops]
    steps = [op for op in ops if op in POST_STEPS]
    left_out = [f"a following {op}" for op in ops if op not in (*steps, "none")]
    if "leaky_relu" in steps:
        left_out += about_a_slope(*given["limits"][:1])
    if given.get("alpha") not in (None, 1):
        left_out.append("the scale of an addend")
    return steps, left_out
