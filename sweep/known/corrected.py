"""A user's code with PyTorch's convolution ops swapped for correct ones, which shows whose bug a failure is.

The swap is made in the dispatcher, so it reaches every thread and the code cannot tell. Results have the
strides that PyTorch would give them, since the code may have a bug that only those bring on.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from sweep.devices import registry
from sweep.devices.base import Device
from sweep.devices.spec import BACKWARD, DeviceSpec
from sweep.judge.stages import compute
from sweep.model.case import Case, keys_of_aten_call
from sweep.model.dtypes import DTYPES
from sweep.model.line import why_invalid
from sweep.model.roles import ATEN_GRADIENTS


class Corrected(DeviceSpec):
    def device(self) -> Device:
        _swap_convolutions()
        if self.back_end == registry.FILE:
            return super().device()
        # The convolutions of a `backward=` function run on the device, so the CPU takes that one's place.
        cpu = replace(self, back_end="cpu", target="cpu")
        return DeviceSpec.device(replace(cpu, options={BACKWARD: self.options[BACKWARD]}))


@cache  # the swap lasts as long as the object that this returns
def _swap_convolutions() -> Any:
    import torch

    library = torch.library.Library("aten", "IMPL")
    library.impl("convolution", _forward, "CPU")
    library.impl("_convolution", lambda *given: _forward(*given[:9]), "CPU")
    library.impl("convolution_backward", _backward, "CPU")
    return library


def _forward(x: Any, w: Any, b: Any, *geometry: Any) -> Any:
    operands = {"input": x, "weight": w} | ({} if b is None else {"bias": b})
    return _results(operands, geometry, ["output"])[0]


def _backward(gy: Any, x: Any, w: Any, bias_sizes: Any, *rest: Any) -> tuple[Any, ...]:
    *geometry, mask = rest
    gradients = _results({"input": x, "weight": w, "grad_output": gy}, geometry, ATEN_GRADIENTS)
    return tuple(one if wanted else None for one, wanted in zip(gradients, mask, strict=True))


def _results(operands: dict[str, Any], geometry: Sequence[Any], tensors: Sequence[str]) -> list[Any]:
    import torch

    from sweep.devices.pytorch.tensors import as_array, as_tensor

    x, w = operands["input"], operands["weight"]
    # This raises what PyTorch raises for shapes that do not fit.
    path = torch._C._select_conv_backend(x, w, operands.get("bias"), *geometry)
    case = _case(operands, *geometry)
    arrays = {role: as_array(one, "float64") for role, one in operands.items()}
    results = []
    for name in tensors:
        with np.errstate(all="ignore"):
            values = DTYPES[case.dtype].round(compute(case, arrays, name))
        result = as_tensor(np.ascontiguousarray(values)).to(x.dtype, copy=True)
        results.append(result if name == "grad_bias" else _laid_out(result, x, w, path))
    return results


def _case(operands: dict[str, Any], *geometry: Any) -> Case:
    x, w = operands["input"], operands["weight"]
    keys = keys_of_aten_call(x.shape, w.shape, *geometry)
    case = Case.of(**keys, bias="bias" in operands, dtype=str(x.dtype).removeprefix("torch."))
    if why_invalid(case) or any(
        (one.shape, one.dtype) != (case.shapes[role], x.dtype) for role, one in operands.items()
    ):
        raise RuntimeError("the dtypes or the shapes of a convolution's operands do not agree")
    return case


def _laid_out(result: Any, x: Any, w: Any, path: Any) -> Any:
    import torch

    if x.ndim == 3:  # PyTorch runs it in 2d, on a contiguous input
        return _laid_out(result.unsqueeze(2), x.contiguous().unsqueeze(2), w.unsqueeze(2), path).squeeze(2)
    layout = torch._C._conv_determine_backend_memory_format(x, w, path)
    return torch.empty_like(result, memory_format=layout).copy_(result)
