"""What the repro scripts of torch devices copy."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from sweep.devices.call import Array, Call, narrow, widen


def place(values: Any, device: Any, dtype: Any, strides: Any = None, offset: int = 0, size: int = 0) -> Any:
    import torch

    # Through lists, since torch's own bridge fails where it was built for another release of NumPy.
    tensor = torch.tensor(values.tolist(), dtype=dtype).reshape(values.shape)
    if not strides:
        return tensor.to(device)
    memory = torch.full([size], torch.nan, dtype=dtype)
    memory[torch.arange(size).as_strided(values.shape, strides, offset)] = tensor
    return memory.to(device).as_strided(values.shape, strides, offset).detach()


def as_array(tensor: Any) -> Any:
    return np.array(tensor.detach().cpu().tolist(), float).reshape(tensor.shape)


def call_as_it_takes(function: Callable[..., Any], operands: tuple[Any, ...], named: dict[str, Any]) -> Any:
    """With torch's names. A function that names its parameters otherwise gets them by position."""
    try:
        inspect.signature(function).bind(*operands, **named)
    except (TypeError, ValueError):
        operands, named = (*operands, *named.values()), {}
    return function(*operands, **named)


def run_on_torch(call: Call, function: Callable[..., Any], device: Any) -> Array:
    import torch

    given = {
        name: place(widen(one), device, getattr(torch, call.dtype)) for name, one in call.operands.items()
    }
    order = ("output_padding", "groups", "dilation") if call.transposed else ("dilation", "groups")
    named = {"stride": call.stride, "padding": call.before, **{key: getattr(call, key) for key in order}}
    leaf = {"grad_input": "x", "grad_weight": "w", "grad_bias": "b"}.get(call.tensor)
    leaves = [given[leaf].requires_grad_()] if leaf else []
    y = call_as_it_takes(function, (given["x"], given["w"], given.get("b")), named)
    y = torch.autograd.grad(y, leaves, given["gy"])[0] if leaf else y
    return narrow(as_array(y), str(y.dtype).removeprefix("torch."))
