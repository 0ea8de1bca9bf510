"""Running a module with a user's kernel for its convolutions. Only device processes import this."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from sweep.devices.pytorch.calling import as_it_takes, aten_numbers, like_aten
from sweep.devices.pytorch.loop import with_backward
from sweep.model.case import Case, keys_of_aten_call
from sweep.model.keys import RANKS
from sweep.model.layouts import layout_of

_DEFAULTS: dict[str, Any] = {
    "bias": None,
    "stride": 1,
    "padding": 0,
    "output_padding": 0,
    "dilation": 1,
    "groups": 1,
}


def with_convolutions_of(
    kernels: Any, module: Any, declines: Callable[[Case], str | None]
) -> Callable[..., Any]:
    """PyTorch still runs the calls that the kernel declines."""

    class Swapping(TorchFunctionMode):
        def __torch_function__(self, function: Any, types: Any, given: Any = (), named: Any = None) -> Any:
            name = getattr(function, "__name__", "")
            if name in RANKS and hasattr(kernels, name):
                case, operands = _call(name, given, named or {})
                if case and not declines(case):
                    try:
                        return _convolution(kernels, case)(*operands)
                    except NotImplementedError:
                        pass
            return function(*given, **named or {})

    def run(*given: Any, **named: Any) -> Any:
        with Swapping():
            return module(*given, **named)

    return run


def _call(op: str, given: Any, named: dict[str, Any]) -> tuple[Case | None, list[Any]]:
    order = ("output_padding", "groups", "dilation") if "transpose" in op else ("dilation", "groups")
    own = (
        _DEFAULTS
        | dict(zip(("input", "weight", "bias", "stride", "padding", *order), given, strict=False))
        | named
    )
    x, w, b = operands = [own["input"], own["weight"], own["bias"]]
    if x.ndim != w.ndim:
        return None, []
    if torch.is_autocast_enabled(x.device.type):
        narrow = torch.get_autocast_dtype(x.device.type)
        x, w, b = operands = [None if one is None else one.to(narrow) for one in operands]
    is_a_word = isinstance(own["padding"], str)
    stride, padding, dilation, extra = (
        [0] if isinstance(own[key], str) else [own[key]] if isinstance(own[key], int) else own[key]
        for key in ("stride", "padding", "dilation", "output_padding")
    )
    keys = keys_of_aten_call(
        x.shape, w.shape, stride, padding, dilation, "transpose" in op, extra, own["groups"]
    )
    layouts = {
        f"{role}_layout": layout_of(one.shape, one.stride()) for role, one in (("input", x), ("weight", w))
    }
    case = Case.of(**keys, **layouts, bias=b is not None, dtype=str(x.dtype).removeprefix("torch."))
    return replace(case, padding=own["padding"]) if is_a_word else case, operands


def _convolution(kernels: Any, case: Case) -> Callable[..., Any]:
    def forward(*operands: Any) -> Any:
        return as_it_takes(getattr(kernels, case.op))(*operands, **case.keywords)

    def backward(upstream: Any, x: Any, w: Any, _: Any) -> Any:
        numbers = aten_numbers(case, case.tensors)
        return like_aten(kernels.convolution_backward, upstream, x, w, *numbers)

    return with_backward(forward, backward) if hasattr(kernels, "convolution_backward") else forward
