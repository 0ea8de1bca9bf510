"""The dispatch mode behind `sweep.capture`. It sees a call after autocast, as the kernel does."""

import inspect
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from sweep.cases.config import UNSAVED, Captured
from sweep.cases.importers import torch_ops
from sweep.cases.importers.imported import Imported, Skip, dtype_named, grads_for, valid_case
from sweep.cases.importers.torch_ops import SIGNATURES, OperandFacts
from sweep.model.case import Case, keys_of_aten_call
from sweep.model.errors import BadInput, quote
from sweep.model.keys import RANKS
from sweep.model.layers import layer_names, layers_text, save_layer
from sweep.model.roles import ATEN_GRADIENTS

# Under inference mode these arrive whole.
_COMPOSITES = (*RANKS, "_convolution_mode")
_QUANTIZED = re.compile(r"quantized::conv(_transpose)?[123]d((?:_add)?(?:_relu)?)")
_KIND = "a capture"


class Line(str):
    """A case line that tells `sweep.run` its layers."""

    layers = ""


@dataclass
class _Record:
    case: Case
    file: Path | None
    layer: str


@contextmanager
def capturing(folder: Path | None) -> Iterator[Captured]:
    if folder:
        if any(folder.glob("[0-9]*_conv*.npz")):
            raise BadInput(f"{folder} holds captured tensors already; remove them, or name another folder")
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise BadInput(f"{folder}: {error.strerror}; name a folder that can be written") from None
    with Recorder(lines := Captured(), folder) as recorder:
        yield lines
    lines.notes, lines.imported = recorder.imported.notes(), recorder.imported.counts()
    if folder and recorder.unsaved:
        (folder / UNSAVED).write_text("".join(f"{reason}\n" for reason in recorder.unsaved))


class Recorder(TorchDispatchMode):
    def __init__(self, lines: list[str], folder: Path | None) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        # It counts the calls, and holds those that gave no line.
        self.imported = Imported()
        # Why the folder lacks the tensors of a call, for each such call.
        self.unsaved: list[str] = []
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
            self._read(op, given, result)
        except Skip as skip:
            layer = self._layer()
            self.imported.add(_KIND, f"layer {quote(layer)}" if layer else str(op), skip)
            self.unsaved.append(str(skip))
            warnings.warn(f"sweep.capture skipped a convolution: {skip}", stacklevel=2)
        return result

    def _read(self, op: Any, given: Sequence[Any], result: Any) -> None:
        name = f"{op.namespace}::{op.overloadpacket.__name__}"
        overload = f"{op.namespace}::{op.__name__}"
        if name == torch_ops.BACKWARD:
            self._backward(torch_ops.arguments_of(name, given), result)
        elif known := next((one for one in (name, overload) if one in SIGNATURES), None):
            self._forward(known, torch_ops.arguments_of(known, given), result)
        elif kind := _QUANTIZED.fullmatch(name):
            self._quantized(given, bool(kind[1]), kind[2].strip("_").replace("_", "+") or "none", result)
        elif torch_ops.is_a_convolution(name):
            raise Skip(f"a case cannot hold {name}")
        elif name == "aten::empty" and result.is_mkldnn and result.is_floating_point() and not result.numel():
            raise Skip(torch_ops.HIDDEN_BY_FREEZING)
        # A fused part shows only by the output that it asks for.
        elif name == "aten::empty_strided" and result.ndim > 2 and torch.jit.onednn_fusion_enabled():
            raise Skip(torch_ops.HIDDEN_BY_FUSION)

    def _forward(self, name: str, given: Mapping[str, Any], output: Any) -> None:
        operands = {role: given[role] for role in ("input", "weight", "bias") if given.get(role) is not None}
        has_gradients = torch.is_grad_enabled() and name.endswith("convolution")
        grads = grads_for([role for role, one in operands.items() if has_gradients and one.requires_grad])
        case, left_out = torch_ops.case_of_call(name, _described(given), grads=grads)
        record = self._record(case)
        self.imported.leave_out(left_out)
        if grads != "none":
            self._awaiting[_identity(given)] = record
        if record.file and (left_out or "addend" in given):
            self._not_saved("a case does not hold all the operands of its fused ops")
        elif record.file and not output.is_meta:
            save_layer(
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
            input_layout=_operand(x).layout(),
            scales="channel" if is_per_channel else "tensor",
            zero_point=x.q_zero_point(),
            post=post,
        )
        record = self._record(case)
        if record.file and (arrays := _stored_arrays(case, x, w, bias, output)):
            save_layer(record.file, case, arrays, record.layer)
        elif record.file:
            self._not_saved("a case has no zero point for the weight and no scale for an addend")

    def _not_saved(self, reason: str) -> None:
        self.unsaved.append(reason)
        warnings.warn(f"sweep.capture saved no tensors of a convolution, as {reason}", stacklevel=2)

    def _record(self, case: Case) -> _Record:
        self._calls += 1
        record = _Record(
            case, self._folder and self._folder / f"{self._calls:04}_{case.op}.npz", self._layer()
        )
        self._count(case.line, record.layer)
        self.imported.add(_KIND, f"call {self._calls}", case, record.layer)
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

    def _backward(self, given: Mapping[str, Any], gradients: Sequence[Any]) -> None:
        record = self._awaiting.pop(_identity(given), None)
        keys = {"bias": record.case.bias} if record else {}
        case, _ = torch_ops.case_of_call(torch_ops.BACKWARD, _described(given), **keys)
        self._count(case.line, record.layer if record else "", record.case.line if record else None)
        if record and record.file and record.file.exists():
            each = zip(ATEN_GRADIENTS, gradients, given["mask"], strict=True)
            results = {name: one for name, one, asked in each if asked}
            with np.load(record.file) as file:
                arrays = {**file, **_arrays({"grad_output": given["grad_output"], **results})}
            save_layer(record.file, case, arrays, record.layer)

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


def _identity(given: Mapping[str, Any]) -> Any:
    """Autograd keeps both operands alive until the backward pass, so no other tensor gets their storage."""
    places = [
        one._cdata if one.is_mkldnn else (one.untyped_storage()._cdata, one.storage_offset(), one.shape)
        for one in (given["input"], given["weight"])
    ]
    return *places, repr(
        [given.get(key) for key in ("stride", "padding", "dilation", "output_padding", "groups")]
    )


def _described(given: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _operand(one) if isinstance(one, torch.Tensor) else one for name, one in given.items()}


def _operand(tensor: Any) -> OperandFacts:
    strides = tuple(tensor.stride()) if tensor.layout == torch.strided else ()
    return OperandFacts(tuple(tensor.shape), strides, str(tensor.dtype).removeprefix("torch."))


def _stored_arrays(case: Case, x: Any, w: Any, bias: Any, output: Any) -> dict[str, Any]:
    is_per_channel = case.scales == "channel"
    zero_points = w.q_per_channel_zero_points() if is_per_channel else torch.tensor(w.q_zero_point())
    if "add" in case.post_ops or zero_points.any():
        return {}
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
