"""The request of `sweep case`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from sweep.cases.config import Source
from sweep.devices.registry import STORED
from sweep.devices.spec import DeviceSpec, find_label, parse_devices
from sweep.model.case import Case
from sweep.model.errors import BadInput, located, quote
from sweep.model.line import EXAMPLE, parse_line
from sweep.runs.own_tensors import read_data
from sweep.runs.request import Request, make_request


def read_line(line: str) -> Case:
    if not line:
        raise BadInput(f"give a case line, as in {EXAMPLE!r}")
    with located(f"case {quote(line)}"):
        return parse_line(line)


def request_case(line: str, data: Path | None, options: Mapping[str, Any]) -> tuple[Case, Request, list[str]]:
    """The case, the request, and notes on its data."""
    if data is None:
        case = read_line(line)
        request = make_request(Source("case", " ".join(line.split())), options)
        return case, replace(request, devices=with_tf32(request.devices, case)), []

    with located(f"--data {data}"):
        own = read_data(data, line)
    request = make_request(own.source("case", data.absolute()), {**options, "baseline": None})
    devices = with_tf32(request.devices, own.case)
    baseline = options["baseline"] and find_label(options["baseline"], devices)
    return own.case, replace(request, devices=devices, baseline=baseline), own.notes


def in_own_process(request: Request) -> Request:
    """It drops the variant that `with_tf32` adds, since a process holds one set of switches."""
    named = parse_devices(request.settings.devices, results=request.config.source.results)
    if len([spec for spec in named if spec.back_end != STORED]) != 1:
        raise BadInput("--in-process runs one device; name it with -d")
    if named[0].python:
        raise BadInput("--in-process cannot take python=; run `python -m sweep` with that interpreter")
    if request.settings.timeout:
        raise BadInput("--in-process has no time limit, as a debugger would run past it; leave out --timeout")
    return replace(request, devices=named, in_process=True)


def with_tf32(devices: Sequence[DeviceSpec], case: Case) -> list[DeviceSpec]:
    """PyTorch's default for cuDNN is TF32, so that is what the user's model ran with."""
    result = list(devices)
    if case.dtype != "float32":
        return result
    for spec in devices:
        if spec.back_end == "cuda" and "tf32" not in spec.options:
            items = [item for item in spec.argument.split(",") if not item.startswith("name=")]
            (variant,) = parse_devices([",".join([*items, "tf32=on"])])
            if all(
                (one.target, one.options, one.python) != (variant.target, variant.options, variant.python)
                for one in result
            ):
                result.insert(result.index(spec) + 1, variant)
    return result
