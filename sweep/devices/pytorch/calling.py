"""How the devices call a torch function. Their repro scripts hold copies of this code."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sweep.devices.call import Array, Call, narrow, widen
from sweep.model.case import Case
from sweep.model.keys import AUTO_PADDINGS, OPERAND_FEATURES
from sweep.model.roles import ATEN_GRADIENTS

# What lies between the values of a strided integer operand, where a NaN cannot.
GAP = 77
FORWARD_ROLES = ("input", "weight", "bias")
BACKWARD_ROLES = ("grad_output", "input", "weight")


def as_torch_takes(case: Case) -> Case:
    """PyTorch's own automatic padding is `same`, which is `same_upper` for a plain float op at stride 1."""
    if case.padding == "same_upper" and max(case.stride) == 1 and not (case.transposed or case.is_quantized):
        return replace(case, padding="same")
    return case.spelt_out if case.padding in AUTO_PADDINGS or case.is_quantized else case


def needs_more_ops(case: Case) -> bool:
    return bool(case.features - OPERAND_FEATURES - {"sampled"})


def aten_geometry(case: Case) -> list[Any]:
    """The arguments that follow the operands in `aten.convolution`."""
    axes = map(list, (case.stride, case.leading_pads, case.dilation))
    return [*axes, case.transposed, list(case.output_padding), case.groups]


def aten_numbers(case: Case, wanted: Sequence[str]) -> list[Any]:
    """The arguments that follow the operands in `like_aten`."""
    more_after, bias_sizes = [after - before for before, after in case.pads], [case.out_channels]
    mask = [name in wanted for name in ATEN_GRADIENTS]
    return [more_after, bias_sizes if case.bias else None, *aten_geometry(case), mask]


def place(values: Any, device: Any, dtype: Any, strides: Any = None, offset: int = 0, size: int = 0) -> Any:
    import torch

    # Through lists, since torch's own bridge fails where it was built for another release of NumPy.
    tensor = torch.tensor(values.tolist(), dtype=torch.float64).to(dtype).reshape(values.shape)
    if not strides:
        return tensor.to(device)
    memory = torch.full([size], torch.nan if dtype.is_floating_point else GAP, dtype=dtype)
    memory[torch.arange(size).as_strided(values.shape, strides, offset)] = tensor
    return memory.to(device).as_strided(values.shape, strides, offset).detach()


def as_array(tensor: Any) -> Any:
    return np.array(tensor.detach().cpu().tolist(), float).reshape(tensor.shape)


def as_it_takes(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function that does not name its parameters as torch does gets them by position."""

    def call(*operands: Any, **named: Any) -> Any:
        try:
            inspect.signature(function).bind(*operands, **named)
        except (TypeError, ValueError):
            operands, named = (*operands, *named.values()), {}
        return function(*operands, **named)

    return call


def pad_at_the_ends(x: Any, widths: list[int]) -> Any:
    import torch

    return torch.nn.functional.pad(x, [side for n in widths[::-1] for side in (0, n)]) if any(widths) else x


def like_aten(function: Callable[..., Any], gy: Any, x: Any, w: Any, after: list[int], *numbers: Any) -> Any:
    """Call a `convolution_backward`. It pads both sides alike, so the input gets `after` more at each end."""
    padded = pad_at_the_ends(x, after)
    results = function(gy, padded, w, *numbers)
    if not isinstance(results, list | tuple) or len(results) != 3:
        raise TypeError("convolution_backward must return (grad_input, grad_weight, grad_bias)")
    if any(after) and getattr(results[0], "shape", None) == padded.shape:
        return results[0][tuple(map(slice, x.shape))], *results[1:]
    return results


def run_on_torch(call: Call, function: Callable[..., Any], device: Any) -> Array:
    import torch

    given = {
        name: place(widen(one), device, getattr(torch, call.dtype)) for name, one in call.operands.items()
    }
    order = ("output_padding", "groups", "dilation") if call.transposed else ("dilation", "groups")
    named = {"stride": call.stride, "padding": call.before, **{key: getattr(call, key) for key in order}}
    leaf = {"grad_input": "x", "grad_weight": "w", "grad_bias": "b"}.get(call.tensor)
    leaves = [given[leaf].requires_grad_()] if leaf else []
    y = as_it_takes(function)(given["x"], given["w"], given.get("b"), **named)
    y = torch.autograd.grad(y, leaves, given["gy"])[0] if leaf else y
    return narrow(as_array(y), str(y.dtype).removeprefix("torch."))
