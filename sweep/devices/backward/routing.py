"""Sending the convolutions inside a torch function to a device. Repro scripts hold copies of this code."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from sweep.devices.call import Array, Call, dtype_of


class Routed(TorchDispatchMode):
    """Within it, `run` computes every convolution, and PyTorch all else."""

    def __init__(self, run: Callable[[Call], Array]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.run = run

    def __torch_dispatch__(self, op: Any, types: Any, given: Sequence[Any] = (), named: Any = None) -> Any:
        name = op.overloadpacket.__name__
        if name in ("convolution", "_convolution"):
            return self.compute("output", dict(zip("xwb", given, strict=False)), *given[3:9])
        if name == "convolution_backward":
            gy, x, w, _, *numbers, mask = given
            operands = {"x": x, "w": w, "b": gy.new_zeros(gy.shape[1]) if mask[2] else None, "gy": gy}
            asked = zip(("grad_input", "grad_weight", "grad_bias"), mask, strict=True)
            return tuple(
                self.compute(tensor, operands, *numbers) if wanted else None for tensor, wanted in asked
            )
        if "conv" in name.replace("convert", ""):
            with self:  # under inference mode, conv2d and its kin arrive whole
                if (result := op.decompose(*given, **named or {})) is not NotImplemented:
                    return result
            raise NotImplementedError(f"{op} cannot be sent to the device; call aten.convolution")
        return op(*given, **named or {})

    def compute(self, tensor: str, operands: dict[str, Any], *numbers: Any) -> Any:
        x, w = operands["x"], operands["w"]
        # With no samples PyTorch computes nothing, but checks the arguments and tells the shape.
        shape = (len(x), *torch.convolution(x[:0], w, operands["b"], *numbers).shape[1:])
        stride, padding, dilation, transposed, extra, groups = numbers
        stride, padding, dilation, extra = (
            tuple(np.resize(one, x.ndim - 2).tolist()) for one in (stride, padding, dilation, extra)
        )
        if w.dtype != x.dtype or 0 in shape[1:] or ("gy" in operands and operands["gy"].shape != shape):
            raise RuntimeError("the dtypes or the shapes of a convolution's operands do not agree")
        kind = np.uint16 if x.dtype == torch.bfloat16 else str(x.dtype).removeprefix("torch.")
        arrays = {name: np.empty(one.shape, kind) for name, one in operands.items() if one is not None}
        for name, array in arrays.items():
            share(array).copy_(operands[name])
        extra = extra if transposed else (0,) * len(extra)
        call = Call(tensor, transposed, stride, padding, padding, extra, dilation, groups, shape, arrays)
        with ThreadPoolExecutor(1) as fresh:  # this thread is below autograd, which the device may need
            return share(fresh.submit(self.run, call).result().copy())


def share(array: Array) -> Any:
    kind = getattr(torch, dtype_of(array))
    return (torch.frombuffer(array, dtype=kind) if array.size else torch.empty(0, dtype=kind)).view(
        array.shape
    )
