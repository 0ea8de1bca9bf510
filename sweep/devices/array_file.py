"""A user's own `file.py` whose functions take and return NumPy arrays. It needs no torch."""

import importlib.util
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from sweep.devices import host
from sweep.devices.base import Device, Reply, ScriptCall
from sweep.devices.call import Array, Call, dtype_of, op_of, widen
from sweep.devices.kernel_file import NUMPY, KernelFile, with_every_op
from sweep.devices.pytorch.calling import as_it_takes
from sweep.devices.pytorch.script import file_module
from sweep.devices.runtime import call_of, script_with_a_call
from sweep.devices.user_code import failure_of
from sweep.model.case import Case
from sweep.model.errors import BadInput, quote
from sweep.model.job import NO_GRADIENTS, Answer, Computed, DeviceInfo, Job, NoResult, undeclared
from sweep.model.roles import SYMBOLS
from sweep.model.verdict import Status

_LAYOUTS = {"LAYOUT": ("NCHW", "NHWC"), "WEIGHT_LAYOUT": ("OIHW", "OHWI", "HWIO", "HWOI", "IHWO", "IOHW")}


def pad_the_ends(x: Array, widths: list[int]) -> Array:
    return np.pad(x, [(0, 0), (0, 0), *((0, n) for n in widths)]) if any(widths) else x


def axes_of(kernel: Any, name: str, rank: int) -> list[int]:
    """PyTorch's axes of this operand, in the kernel's order. H stands for all the axes of space."""
    layout = getattr(kernel, "WEIGHT_LAYOUT", "OIHW") if name == "w" else getattr(kernel, "LAYOUT", "NCHW")
    places = {"N": [0], "O": [0], "C": [1], "I": [1], "H": list(range(2, 2 + rank)), "W": []}
    return [0] if name == "b" else [axis for letter in layout for axis in places[letter]]


def run_on_arrays(call: Call, kernel: Any) -> Array:
    """The kernel pads both sides alike, so the input gets the rest. Its writes to an operand are kept."""
    rank, numbers = len(call.stride), {"stride": call.stride, "padding": call.before}
    more = [after - before for before, after in zip(call.before, call.after, strict=True)]
    operands = call.operands | {"x": pad_the_ends(call.operands["x"], more)}
    views = {name: one.transpose(axes_of(kernel, name, rank)) for name, one in operands.items()}
    given = {name: np.array(one, order="C") for name, one in views.items()}
    if call.dtype == "bfloat16":
        import ml_dtypes

        given = {name: one.view(ml_dtypes.bfloat16) for name, one in given.items()}
    if call.tensor == "output":
        order = ("output_padding", "groups", "dilation") if call.transposed else ("dilation", "groups")
        numbers |= {key: getattr(call, key) for key in order}
        like, result = (
            "x",
            as_it_takes(getattr(kernel, op_of(call)))(given["x"], given["w"], given.get("b"), **numbers),
        )
    else:
        place = ["grad_input", "grad_weight", "grad_bias"].index(call.tensor)
        geometry = [
            *map(list, (call.stride, call.before, call.dilation)),
            call.transposed,
            list(call.output_padding),
        ]
        sizes, mask = list(given["b"].shape) if "b" in given else None, [n == place for n in range(3)]
        results = kernel.convolution_backward(
            given["gy"], given["x"], given["w"], sizes, *geometry, call.groups, mask
        )
        like, result = "xwb"[place], results[place]
    if not hasattr(result, "__array__"):
        raise TypeError(f"the {call.tensor} is {type(result).__name__}; return a NumPy array")
    for name, view in views.items():
        view[...] = given[name].view(view.dtype)
    result, axes = np.asarray(result), axes_of(kernel, like, rank)
    result = result.transpose(np.argsort(axes)) if result.ndim == len(axes) else result
    if call.tensor == "grad_input" and result.shape == operands["x"].shape:
        result = result[tuple(map(slice, call.operands["x"].shape))]
    return result.view(np.uint16) if result.dtype.name == "bfloat16" else result


class ArrayFile(Device):
    _file: KernelFile | None = None

    def load(self) -> None:
        host.keep_temporary_files_private()

    def load_own_code(self) -> KernelFile:
        self._file = self._file or KernelFile(self.target, NUMPY, pad_the_ends)
        return self._file

    def start(self) -> DeviceInfo:
        file = self.load_own_code()
        for name, choices in _LAYOUTS.items():
            if (written := getattr(file.module, name, choices[0])) not in choices:
                raise BadInput(f"{name} = {quote(written)}: use one of {', '.join(choices)}")
        if file.features:
            raise BadInput("CASE_FEATURES: a kernel on arrays takes only plain convolutions; remove the line")
        return file.described(self.info("cpu", host.processor(), {"numpy": np.__version__}))

    def declines(self, case: Case) -> str | None:
        file = self.load_own_code()
        if not any(hasattr(file.module, name) for name in (case.op, "convolution_backward")):
            return None  # `run` says what is missing
        lacks_the_type = case.dtype == "bfloat16" and not importlib.util.find_spec("ml_dtypes")
        return file.declines(case) or (
            "NumPy has bfloat16 only with the package ml_dtypes" if lacks_the_type else None
        )

    def run(self, jobs: Mapping[int, Job]) -> Iterator[Reply]:
        for index, job in jobs.items():
            yield from ((index, {tensor: self._answer(job, tensor)}) for tensor in job.case.tensors)

    def _answer(self, job: Job, tensor: str) -> Answer:
        file = self.load_own_code()
        if not hasattr(file.module, name := job.case.op if tensor == "output" else "convolution_backward"):
            if tensor == "output" or name in file.meant_for or not hasattr(file.module, job.case.op):
                return file.missing(name if name in file.meant_for else job.case.op)
            cure = "define it, or declare FORWARD_ONLY = True"
            return NO_GRADIENTS if file.forward_only else undeclared(f"the file has no {name}", cure)
        call = call_of(job, tensor)
        before = {name: one.tobytes() for name, one in call.operands.items()}
        try:
            result = run_on_arrays(call, file.module)
        except Exception as error:
            if not isinstance(error, (NotImplementedError, *file.refusals)):
                return failure_of(error)
            return NoResult(Status.UNSUPPORTED, str(error).strip().partition("\n")[0] or type(error).__name__)
        changed = [
            role
            for role, name in SYMBOLS.items()
            if name in before and call.operands[name].tobytes() != before[name]
        ]
        return Computed(widen(result), dtype_of(result), None, tuple(changed))

    def script_setup(self, info: DeviceInfo) -> list[str]:
        module = file_module("kernel", f"sys.argv[1] if sys.argv[1:] else {self.target!r}")
        return [*host.script_environment(info.flags, self.settings), *module]

    def script_call(self, case: Case, tensor: str) -> ScriptCall:
        return script_with_a_call(case, tensor, self.script_expression())

    def script_expression(self) -> str:
        return "run_on_arrays(call, with_every_op(kernel, pad_the_ends))"

    def script_functions(self) -> list[Callable[..., Any]]:
        return [run_on_arrays, with_every_op, pad_the_ends]
