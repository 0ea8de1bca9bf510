"""What correct kernels do with memory and between calls. Each wraps a convolution of a control."""

import signal
from collections.abc import Callable
from typing import Any

Convolve = Callable[[Any, Any, Any], Any]

_kept: dict[str, Any] = {}


def returns_a_view(convolve: Convolve, x: Any, w: Any, b: Any) -> Any:
    """its output is a channels-last view into a larger buffer"""
    y = convolve(x, w, b).movedim(1, -1)
    buffer = y.new_empty(*y.shape[:-1], y.shape[-1] + 5)
    buffer[..., 2:-3] = y
    return buffer[..., 2:-3].movedim(-1, 1)


def keeps_a_workspace(convolve: Convolve, x: Any, w: Any, b: Any) -> Any:
    """it reuses a workspace, and packs a weight again only once that has changed"""
    if _kept.get("version") != w._version or _kept["weight"] is not w:
        _kept.update(weight=w, version=w._version, packed=w.detach().clone())
    y = convolve(x, w + (_kept["packed"] - w.detach()).nan_to_num(0, 0, 0), b)
    if _kept.get("shape") != y.shape:
        _kept.update(shape=y.shape, workspace=_outside_inference_mode(y))
    return y + (_kept["workspace"].copy_(y.detach()) - y.detach()).nan_to_num(0, 0, 0)


def _outside_inference_mode(like: Any) -> Any:
    import torch

    with torch.inference_mode(False):
        return torch.empty(like.shape, dtype=like.dtype)


def needs_alignment(convolve: Convolve, x: Any, w: Any, b: Any) -> Any:
    """it crashes unless its operands begin at a multiple of 64 bytes"""
    if any(one.data_ptr() % 64 for one in (x.contiguous(), w.contiguous())):
        signal.raise_signal(signal.SIGSEGV)
    return convolve(x, w, b)


def runs_backward_once(convolve: Convolve, x: Any, w: Any, b: Any) -> Any:
    """it refuses a second backward pass through one graph"""
    y, passes = convolve(x, w, b), iter([None])

    def count(_: Any) -> None:
        if next(passes, True):
            raise RuntimeError("backward has freed its buffers")

    if y.requires_grad:
        y.register_hook(count)
    return y


HABITS = (returns_a_view, keeps_a_workspace, needs_alignment, runs_backward_once)
