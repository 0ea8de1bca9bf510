"""The dispatch mode behind `sweep.capture`. It sees a call after autocast, as the kernel does."""

import inspect
import re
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
from sweep.model.layers import layer_names, layers_text
from sweep.model.tensors import ATEN_GRADIENTS, layout_of

# Under inference mode these arrive whole.
_COMPOSITES = (*RANKS, "_convolution_mode")
_QUANTIZED = re.compile(r"conv(_transpose)?[123]d((?:_add)?(?:_relu)?)")
# They pack a weight, or tell of a packed one.
_NO_CALL = re.compile(r"pack|_(stride|padding|dilation|groups|transpose)$|convert")


class Line(str):
    """A case line that tells `sweep.run` its layers."""

    layers = ""


@dataclass
class _Record:
    case: Case
    file: Path | None
    layer: str


class Recorder(TorchDispatchMode):
    def __init__(self, lines: list[str], folder: Path | None) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._lines = lines
        self._folder = folder
        self._calls = 0
        # How many calls each line stands for.
        self._counts: dict[str, int] = {}
        # By identity, within the outermost model that was last seen.
        self._names: dict[int, str] = {}
        self._model: Any = None
        # The latest forward call on each pair of operands, for the backward pass to find.
        self._awaiting: dict[Any, _Record] = {}

    def __torch_dispatch__(self, op: Any, types: Any, given: Sequence[Any] = (), named: Any = None) -> Any:
        name = op.overloadpacket.__name__
        if name in _COMPOSITES and op.namespace == "aten":
            with self:
                return op.decompose(*given, **named or {})
        result = op(*given, **named or {})
        try:
            if name in ("convolution", "_convolution"):
                self._forward(dict(zip(("input", "weight", "bias"), given, strict=False)), given[3:9], result)
            elif name == "convolution_backward":
                self._backward(given, result)
            elif op.namespace == "quantized" and (kind := _QUANTIZED.fullmatch(name)):
                self._quantized(given, bool(kind[1]), kind[2].strip("_").replace("_", "+") or "none", result)
            elif "conv" in name and not _NO_CALL.search(name):
                raise Skip("it is not one of PyTorch's plain convolutions")
        except Skip as skip:
            warnings.warn(f"sweep.capture skipped {op}: {skip}", stacklevel=2)
        return result

    def _forward(self, operands: dict[str, Any], numbers: Sequence[Any], output: Any) -> None:
        x, w = operands["input"], operands["weight"]
        needed = [role for role, one in operands.items() if one is not None and one.requires_grad]
        grads = grads_for(needed if torch.is_grad_enabled() else [])
        case = _case(x, w, numbers, bias=operands["bias"] is not None, grads=grads)
        record = self._record(case)
        if grads != "none":
            self._awaiting[_identity(x, w, numbers)] = record
        if record.file and not x.is_meta:
            _save(
                record.file, replace(case, grads="none"), _arrays(operands | {"output": output}), record.layer
            )

    def _quantized(self, given: Sequence[Any], transposed: bool, post: str, output: Any) -> None:
        x, packed = given[0], given[1 + ("add" in post)]
        (w, bias), rank = packed.unpack(), x.ndim - 2
        # A 1d layer is packed as a 2d one.
        stride, padding, dilation, extra = (
            one()[-rank:] for one in (packed.stride, packed.padding, packed.dilation, packed.output_padding)
        )
        numbers = stride, padding, dilation, transposed, extra, packed.groups()
        is_per_channel = w.qscheme() not in (torch.per_tensor_affine, torch.per_tensor_symmetric)
        case = valid_case(
            transposed,
            rank,
            **keys_of_aten_call(x.shape, (*w.shape[:2], *w.shape[-rank:]), *numbers),
            bias=bias is not None,
            dtype=dtype_named(str(x.dtype).removeprefix("torch.")),
            input_layout=_layout(x),
            scales="channel" if is_per_channel else "tensor",
            zero_point=x.q_zero_point(),
            post=post,
        )
        record = self._record(case)
        if record.file:
            _save(record.file, case, _stored_arrays(case, x, w, bias, output), record.layer)

    def _record(self, case: Case) -> _Record:
        self._calls += 1
        record = _Record(
            case, self._folder and self._folder / f"{self._calls:04}_{case.op}.npz", self._layer()
        )
        self._count(case.line, record.layer)
        return record

    def _layer(self) -> str:
        """The module that is running, from Python's stack, as hooks would change how a model runs."""
        modules, frame = [], inspect.currentframe()
        while frame := frame and frame.f_back:
            if frame.f_code.co_name == "_call_impl" and isinstance(
                own := frame.f_locals.get("self"), torch.nn.Module
            ):
                modules.append(own)
        if modules and modules[-1] is not self._model:
            self._model, self._names = (
                modules[-1],
                {id(one): name for name, one in modules[-1].named_modules()},
            )
        return next((self._names[id(one)] for one in modules if id(one) in self._names), "")

    def _backward(self, given: Sequence[Any], gradients: Sequence[Any]) -> None:
        gy, x, w, _, *numbers, mask = given
        record = self._awaiting.pop(_identity(x, w, numbers), None)
        wanted = [
            name.removeprefix("grad_") for name, asked in zip(ATEN_GRADIENTS, mask, strict=True) if asked
        ]
        bias = record.case.bias if record else mask[2]
        case = _case(x, w, numbers, bias=bias, grads=grads_for(wanted), grad_layout=_layout(gy, True))
        self._count(case.line, record.layer if record else "", record.case.line if record else None)
        if record and record.file and record.file.exists():
            results = {
                name: one for name, one, asked in zip(ATEN_GRADIENTS, gradients, mask, strict=True) if asked
            }
            with np.load(record.file) as file:
                arrays = {**file, **_arrays({"grad_output": gy, **results})}
            _save(record.file, case, arrays, record.layer)

    def _count(self, line: str, layer: str, replacing: str | None = None) -> None:
        place = self._lines.index(replacing) if replacing and replacing in self._lines else len(self._lines)
        if not self._counts.get(line):
            self._lines.insert(place, Line(line))
        if layer and isinstance(kept := next((one for one in self._lines if one == line), None), Line):
            kept.layers = layers_text([*layer_names(kept.layers), layer])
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
    return layout_of(tuple(tensor.shape), tuple(tensor.stride()), may_be_expanded)


def _stored_arrays(case: Case, x: Any, w: Any, bias: Any, output: Any) -> dict[str, Any]:
    is_per_channel = case.scales == "channel"
    zero_points = w.q_per_channel_zero_points() if is_per_channel else torch.tensor(w.q_zero_point())
    if "add" in case.post_ops or zero_points.any():
        raise Skip(
            "its tensors are not saved, as a case has no zero point for the weight and no scale for an addend"
        )
    scales = w.q_per_channel_scales() if is_per_channel else torch.tensor([w.q_scale()])
    tensors = {
        "input": x.int_repr(),
        "weight": w.int_repr().reshape(case.shapes["weight"]),
        "bias": None if bias is None else (bias.double() / scales / x.q_scale()).round().int(),
        "input_scale": torch.tensor([x.q_scale()]),
        "weight_scale": scales.float(),
        "output_scale": torch.tensor([output.q_scale()]),
        "output_zero_point": torch.tensor([output.q_zero_point()]),
        "output": output.int_repr(),
    }
    return _arrays(tensors)


def _arrays(tensors: Mapping[str, Any]) -> dict[str, Any]:
    present = {name: one.detach().to_dense().cpu() for name, one in tensors.items() if one is not None}
    return {
        name: (one.float() if one.dtype == torch.bfloat16 else one).numpy() for name, one in present.items()
    }


def _save(path: Path, case: Case, arrays: Mapping[str, Any], layer: str) -> None:
    np.savez(path, **{**arrays, "case": case.line, "layer": layer})
