"""Sorting the keywords of `assert_correct`, and refusing a mistake before any work."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sweep.cases import settings
from sweep.devices.kernel_file import CONSTANTS, FUNCTIONS
from sweep.devices.pytorch.file import FileDevice
from sweep.model.errors import BadInput, quote, suggest
from sweep.model.keys import RANKS

_FORWARD = "input, weight, bias, stride, padding, "
_PARAMETERS = {
    **{
        name: _FORWARD + ("output_padding, groups, dilation" if "transpose" in name else "dilation, groups")
        for name in FUNCTIONS
    },
    "convolution": _FORWARD + "dilation, transposed, output_padding, groups",
    "convolution_backward": "grad_output, input, weight, bias_sizes, stride, padding, dilation, transposed, "
    "output_padding, groups, output_mask",
    "supports": "case",
}
_DEVICE_OPTIONS = [option.name for option in FileDevice.options]
_RUN_OPTIONS = [name for name in settings.NAMES if name not in ("devices", "default_devices", "baseline")]


@dataclass(frozen=True)
class Arguments:
    # What a device file would define.
    members: dict[str, Any]
    device_options: dict[str, Any]
    run_options: dict[str, Any]

    @property
    def functions(self) -> list[str]:
        return [name for name in self.members if name in FUNCTIONS]


def sort_keywords(keywords: Mapping[str, Any]) -> Arguments:
    names = [*_PARAMETERS, *CONSTANTS, *_DEVICE_OPTIONS, *_RUN_OPTIONS]
    for name, value in keywords.items():
        if name in ("devices", "baseline"):
            raise BadInput(f"assert_correct checks callables and takes no {name}; use sweep.run for devices")
        if name == "resume" and value:
            raise BadInput(
                "assert_correct cannot tell that an earlier run had this very kernel; leave out resume"
            )
        if name not in names:
            usual = name.replace("1d_transpose", "_transpose1d").replace("2d_transpose", "_transpose2d")
            raise BadInput(f"assert_correct takes no {quote(name)}; {suggest(usual, names)}")
        # A function that is None is more likely a failed import than one that is to be left out.
        if name in _PARAMETERS and (value is not None or name != "supports"):
            _check_signature(name, value)
    given = {name: value for name, value in keywords.items() if value is not None}
    arguments = Arguments(
        {name: given[name] for name in (*_PARAMETERS, *CONSTANTS) if name in given},
        {name: given[name] for name in _DEVICE_OPTIONS if name in given},
        {name: given[name] for name in _RUN_OPTIONS if name in given},
    )
    if not arguments.functions:
        raise BadInput("assert_correct has nothing to check; write it as in assert_correct(conv2d=my_conv)")
    return arguments


def _check_signature(name: str, function: Any) -> None:
    if not callable(function):
        raise BadInput(f"{name} is {quote(function)}; give a function that takes ({_PARAMETERS[name]})")
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return  # a compiled function does not tell
    parameters = _PARAMETERS[name].split(", ")
    # As a device file's functions are called: the operands by position, and the rest by name or position.
    by_position = 3 if name in RANKS else len(parameters)
    for count in (by_position, len(parameters)):
        try:
            signature.bind(*parameters[:count], **dict.fromkeys(parameters[count:]))
            return
        except TypeError:
            continue
    raise BadInput(
        f"{name} takes {signature}, but it is called with ({_PARAMETERS[name]}); wrap it in a lambda that "
        "takes them all, and decline with supports= what it cannot do"
    )
