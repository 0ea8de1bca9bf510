"""The convolutions in a trace of `torch.profiler`, in Chrome's format."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sweep.cases.importers.imported import Imported, Skip, dtype_named, grads_for, valid_case
from sweep.model.case import Case, keys_of_aten_call
from sweep.model.errors import BadInput
from sweep.model.files import open_text
from sweep.model.tensors import layout_of

_KIND = "a torch.profiler trace"
_FORWARD, _BACKWARD = "aten::_convolution", "aten::convolution_backward"
# These reach no such event, and a trace does not hold all their arguments.
_FUSED = (
    "quantized::conv",
    "onednn::qconv",
    "mkldnn::_convolution",
    "aten::cudnn_convolution_relu",
    "aten::cudnn_convolution_add_relu",
)
_HEAD = 2**16


def is_a_trace(path: Path) -> bool:
    with open_text(path) as file:
        head = file.read(_HEAD).lstrip()
    return head.startswith("{") and ('"traceEvents"' in head or '"schemaVersion"' in head)


def read_trace(path: Path, imported: Imported) -> None:
    with open_text(path) as file:
        try:
            events = [one for one in json.load(file)["traceEvents"] if isinstance(one, dict)]
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise BadInput(f"it is no whole trace ({error}); export it again") from None
    imported.kinds[_KIND] = None
    for number, event in enumerate(events, 1):
        name = str(event.get("name"))
        if name in (_FORWARD, _BACKWARD):
            if "Input Dims" not in event.get("args", {}):
                raise BadInput("the trace holds no shapes; profile again with record_shapes=True")
            try:
                found: Case | Skip = _case(event["args"], is_backward=name == _BACKWARD)
            except Skip as skip:
                found = skip
            except (ValueError, KeyError, IndexError, TypeError):
                found = Skip("it lacks its stride and padding, which older releases of torch do not record")
        elif name.startswith(_FUSED) and "pack" not in name:
            found = Skip(f"a trace cannot give the case of {name[:60]}; use sweep.capture")
        else:
            continue
        imported.add(_KIND, f"event {number}", found)


def _case(given: Mapping[str, Any], is_backward: bool) -> Case:
    shapes = [tuple(shape) for shape in given["Input Dims"]]
    # Backward has the upstream gradient first.
    x, w, third = (place + is_backward for place in range(3))
    values = [json.loads(text.lower() or "null") for text in given["Concrete Inputs"][third : third + 8]]
    places = {"input_layout": x, "weight_layout": w} | ({"grad_layout": 0} if is_backward else {})
    keys: dict[str, Any] = {
        key: layout_of(shapes[place], tuple(given["Input Strides"][place]), key == "grad_layout")
        for key, place in places.items()
        if "Input Strides" in given
    }
    mask = values[7] if is_backward else [False] * 3
    keys["grads"] = grads_for(
        [name for name, asked in zip(("input", "weight", "bias"), mask, strict=True) if asked]
    )
    keys["bias"] = mask[2] or any(values[0] or ()) if is_backward else bool(shapes[third])
    keys["dtype"] = dtype_named(given["Input type"][x].removeprefix("c10::").lower())
    return valid_case(
        values[4], len(shapes[x]) - 2, **keys_of_aten_call(shapes[x], shapes[w], *values[1:7]), **keys
    )
