"""The convolutions in a trace of `torch.profiler`, in Chrome's format."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from sweep.cases.importers import torch_ops
from sweep.cases.importers.imported import Imported, Problem, Skip
from sweep.cases.importers.torch_ops import SIGNATURES, OperandFacts
from sweep.model.errors import BadInput
from sweep.model.files import open_text

_KIND = "a torch.profiler trace"
# A kernel that a compiler wrote. Inductor's other kernels bear the names of the convolutions beside them.
_GENERATED = re.compile(r"(fused_|triton_tem_)\w*conv(?!ert)")
_GPU_KERNEL = re.compile(r"(?!triton_(poi|red|per)_).*(conv(?!ert)|fprop|dgrad|wgrad)")
# The size, the dtype and the layout of the tensor that `torch_ops.HIDDEN_BY_FREEZING` speaks of.
_EMPTY_BIAS = [["[0]", dtype, "3"] for dtype in ("5", "6", "15")]
_HEAD = 2**16


class Event(NamedTuple):
    number: int
    name: str
    category: str
    thread: str
    start: float
    end: float
    args: Mapping[str, Any]


def is_a_trace(path: Path) -> bool:
    with open_text(path) as file:
        head = file.read(_HEAD).lstrip()
    return head.startswith("{") and ('"traceEvents"' in head or '"schemaVersion"' in head)


def read_trace(path: Path, imported: Imported) -> None:
    with open_text(path) as file:
        try:
            listed = enumerate(json.load(file)["traceEvents"], 1)
            events = [_event(number, one) for number, one in listed if isinstance(one, dict)]
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise BadInput(f"it is no whole trace ({error}); export it again") from None
    imported.kinds[_KIND] = None
    for event, (found, left_out) in sorted(
        [*_calls(events), *_replayed(events)], key=lambda one: one[0].number
    ):
        imported.add(_KIND, f"event {event.number}", found)
        imported.leave_out(left_out)


def _event(number: int, written: Mapping[str, Any]) -> Event:
    start, thread = float(written.get("ts", 0)), f"{written.get('pid')} {written.get('tid')}"
    name, category = str(written.get("name")), str(written.get("cat", "cpu_op")).lower()
    end = start + float(written.get("dur", 0))
    return Event(number, name, category, thread, start, end, dict(written.get("args", {})))


def _calls(events: Sequence[Event]) -> Iterator[tuple[Event, Problem]]:
    """A call's outermost event that can be read stands for it, or else the innermost."""
    ops = [one for one in events if one.category in ("cpu_op", "operator")]
    calls: dict[int, tuple[Event, Problem]] = {}
    around: list[Event] = []
    for event in sorted(ops, key=lambda one: (one.thread, one.start, -one.end)):
        around = [one for one in around if one.thread == event.thread and one.end > event.start]
        outer = next((one for one in reversed(around) if one.number in calls), None)
        # Under autocast an op calls itself with the operands that the kernel gets.
        is_part_of_outer = outer and outer.name in SIGNATURES and outer.name != event.name
        if not is_part_of_outer and (problem := _problem(event, around[-1].name if around else "")):
            if outer:
                del calls[outer.number]
            calls[event.number] = event, problem
        around.append(event)
    return iter(calls.values())


def _replayed(events: Sequence[Event]) -> Iterator[tuple[Event, Problem]]:
    """A CUDA graph launches kernels without any op."""
    launches = {one.args.get("correlation") for one in events if one.name.endswith("GraphLaunch")}
    for event in events:
        is_replayed = event.category == "kernel" and event.args.get("correlation") in launches
        if is_replayed and _GPU_KERNEL.match(event.name):
            yield event, Problem(Skip("a CUDA graph hides its arguments; profile the model without one"))


def _problem(event: Event, caller: str) -> Problem | None:
    """Returns None for an event that is no convolution."""
    if event.name in SIGNATURES:
        return _read(event)
    if torch_ops.is_a_convolution(event.name) or _GENERATED.match(event.name):
        return Problem(Skip(f"a trace cannot give the case of {event.name[:60]}; use sweep.capture"))
    if event.name.startswith("LlgaPartition"):
        return Problem(torch_ops.HIDDEN_BY_FUSION)
    is_a_bare_tensor = event.name == "aten::empty" and not caller.startswith(("aten::", "mkldnn"))
    if is_a_bare_tensor and event.args.get("Concrete Inputs", [])[:3] in _EMPTY_BIAS:
        return Problem(torch_ops.HIDDEN_BY_FREEZING)
    return None


def _read(event: Event) -> Problem:
    if "Input Dims" not in event.args:
        raise BadInput("the trace holds no shapes; profile again with record_shapes=True")
    try:
        values = [_argument(event.args, place) for place in range(len(SIGNATURES[event.name].split()))]
        return Problem(*torch_ops.case_of_call(event.name, torch_ops.arguments_of(event.name, values)))
    except Skip as skip:
        return Problem(skip)
    except (ValueError, KeyError, IndexError, TypeError, AttributeError):
        return Problem(
            Skip("it lacks its stride and padding; profile with a newer torch, or use sweep.capture")
        )


def _argument(args: Mapping[str, Any], place: int) -> Any:
    if shape := args["Input Dims"][place]:
        strides = args["Input Strides"][place] if "Input Strides" in args else ()
        dtype = args["Input type"][place]
        return OperandFacts(tuple(shape), tuple(strides), dtype.removeprefix("c10::").lower())
    return json.loads(args["Concrete Inputs"][place].lower() or "null")
