"""Calling the functions of a user's device file. Only device processes import this."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from sweep.devices.pytorch.calling import call_as_it_takes
from sweep.devices.pytorch.eager import Backward, Forward, Tensors, unsupported
from sweep.model.case import TENSORS, Case

_GRADIENTS = TENSORS[1:]


def forward_of(function: Callable[..., Any] | None) -> Forward:
    def forward(case: Case, tensors: Tensors) -> Any:
        if function is None:
            raise NotImplementedError(f"the file defines no {case.op}")
        operands = tensors["input"], tensors["weight"], tensors.get("bias")
        return call_as_it_takes(function, operands, case.keywords)

    return forward


def backward_of(function: Callable[..., Any]) -> Backward:
    def backward(case: Case, tensors: Tensors) -> Sequence[Any]:
        return _gradients(function, case, tensors, case.tensors[1:])

    return backward


def _gradients(
    function: Callable[..., Any], case: Case, tensors: Tensors, wanted: Sequence[str]
) -> list[Any]:
    # aten's padding is the same on both sides, so like PyTorch we pad the input for the rest of `same`.
    extra = [after - before for before, after in case.pads]
    source = tensors["input"]
    if any(extra):
        source = torch.nn.functional.pad(source, [side for n in reversed(extra) for side in (0, n)])
    try:
        results = function(
            tensors["grad_output"],
            source,
            tensors["weight"],
            [case.out_channels] if case.bias else None,
            list(case.stride),
            list(case.leading_pads),
            list(case.dilation),
            case.transposed,
            list(case.output_padding),
            case.groups,
            [name in wanted for name in _GRADIENTS],
        )
    except NotImplementedError as error:
        if len(wanted) == 1:
            return [unsupported(error)]
        # It may lack only one of them.
        return [_gradients(function, case, tensors, [name])[0] for name in wanted]
    if not isinstance(results, list | tuple) or len(results) != len(_GRADIENTS):
        raise TypeError(f"convolution_backward must return ({', '.join(_GRADIENTS)})")
    by_name = dict(zip(_GRADIENTS, results, strict=True))
    if any(extra) and getattr(by_name["grad_input"], "shape", None) == source.shape:
        by_name["grad_input"] = by_name["grad_input"][(..., *map(slice, case.size))]
    return [by_name[name] for name in wanted]
