"""The dispatch mode behind `sweep.capture`. It sees a call after autocast, as the kernel does."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from sweep.cases.importers.imported import Skip, dtype_named, grads_for, valid_case
from sweep.model.case import Case, keys_of_aten_call
from sweep.model.keys import RANKS
from sweep.model.tensors import ATEN_GRADIENTS, lay_out

# Under inference mode these arrive whole.
_COMPOSITES = (*RANKS, "_convolution_mode")


@dataclass
class _Record:
    case: Case
    file: Path | None


class Recorder(TorchDispatchMode):
    def __init__(self, lines: list[str], folder: Path | None) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._lines = lines
        self._folder = folder
        self._calls = 0
        # How many calls each line stands for.
        self._counts: dict[str, int] = {}
        # The latest forward call on each pair of operands, for the backward pass to find.
        self._awaiting: dict[Any, _Record] = {}

    def __torch_dispatch__(self, op: Any, types: Any, given: Sequence[Any] = (), named: Any = None) -> Any:
        name = op.overloadpacket.__name__
        if name in _COMPOSITES:
            with self:
                return op.decompose(*given, **named or {})
        result = op(*given, **named or {})
        try:
            if name in ("convolution", "_convolution"):
                self._forward(dict(zip(("input", "weight", "bias"), given, strict=False)), given[3:9], result)
            elif name == "convolution_backward":
                self._backward(given, result)
            elif "conv" in name.replace("convert", ""):
                raise Skip("it is not one of PyTorch's plain convolutions")
        except Skip as skip:
            warnings.warn(f"sweep.capture skipped {op}: {skip}", stacklevel=2)
        return result

    def _forward(self, operands: dict[str, Any], numbers: Sequence[Any], output: Any) -> None:
        x, w = operands["input"], operands["weight"]
        needed = [role for role, one in operands.items() if one is not None and one.requires_grad]
        grads = grads_for(needed if torch.is_grad_enabled() else [])
        case = _case(x, w, numbers, bias=operands["bias"] is not None, grads=grads)
        self._calls += 1
        record = _Record(case, self._folder and self._folder / f"{self._calls:04}_{case.op}.npz")
        self._count(case.line)
        if grads != "none":
            self._awaiting[_identity(x, w, numbers)] = record
        if record.file and not x.is_meta:
            _save(record.file, replace(case, grads="none"), _arrays(operands | {"output": output}))

    def _backward(self, given: Sequence[Any], gradients: Sequence[Any]) -> None:
        gy, x, w, _, *numbers, mask = given
        record = self._awaiting.pop(_identity(x, w, numbers), None)
        wanted = [
            name.removeprefix("grad_") for name, asked in zip(ATEN_GRADIENTS, mask, strict=True) if asked
        ]
        bias = record.case.bias if record else mask[2]
        case = _case(x, w, numbers, bias=bias, grads=grads_for(wanted), grad_layout=_layout(gy, True))
        self._count(case.line, replacing=record.case.line if record else None)
        if record and record.file and record.file.exists():
            results = {
                name: one for name, one, asked in zip(ATEN_GRADIENTS, gradients, mask, strict=True) if asked
            }
            with np.load(record.file) as file:
                arrays = {**file, **_arrays({"grad_output": gy, **results})}
            _save(record.file, case, arrays)

    def _count(self, line: str, replacing: str | None = None) -> None:
        place = self._lines.index(replacing) if replacing and replacing in self._lines else len(self._lines)
        if not self._counts.get(line):
            self._lines.insert(place, line)
        self._counts[line] = self._counts.get(line, 0) + 1
        if replacing:
            self._counts[replacing] -= 1
            if not self._counts[replacing] and replacing in self._lines:
                self._lines.remove(replacing)


def _identity(x: Any, w: Any, numbers: Sequence[Any]) -> Any:
    """Autograd keeps both operands alive until the backward pass, so no other tensor gets their storage."""
    places = [(one.untyped_storage()._cdata, one.storage_offset(), one.shape) for one in (x, w)]
    return *places, repr(list(numbers))


def _case(x: Any, w: Any, numbers: Sequence[Any], **keys: Any) -> Case:
    keys |= {"input_layout": _layout(x), "weight_layout": _layout(w)}
    keys |= {"dtype": dtype_named(str(x.dtype).removeprefix("torch."))}
    return valid_case(numbers[3], x.ndim - 2, **keys_of_aten_call(x.shape, w.shape, *numbers), **keys)


def _layout(tensor: Any, may_be_expanded: bool = False) -> str:
    if tensor.layout != torch.strided:
        return "contiguous"
    shape, strides = tuple(tensor.shape), tuple(tensor.stride())
    names = ["contiguous", "channels_last", "permuted", *["expanded"] * may_be_expanded]
    # First as they are, since kernels go by the strides of axes of length 1 too.
    for axes in (range(len(shape)), [axis for axis, n in enumerate(shape) if n > 1]):
        for name in names:
            if all(lay_out(shape, name).strides[axis] == strides[axis] for axis in axes):
                return name
    return "strided"


def _arrays(tensors: Mapping[str, Any]) -> dict[str, Any]:
    present = {name: one.detach().to_dense().cpu() for name, one in tensors.items() if one is not None}
    return {
        name: (one.float() if one.dtype == torch.bfloat16 else one).numpy() for name, one in present.items()
    }


def _save(path: Path, case: Case, arrays: Mapping[str, Any]) -> None:
    np.savez(path, **{**arrays, "case": case.line})
