"""The base of a device that is a compiler or a runtime: calls in, NumPy arrays out."""

import importlib
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import fields
from importlib import metadata
from typing import Any, ClassVar

import numpy as np

from sweep.devices import host, nvidia
from sweep.devices.base import Absent, Device, Reply, ScriptCall, Unavailable
from sweep.devices.call import Array, Call, dtype_of, narrow, widen
from sweep.devices.user_code import describe
from sweep.model.case import Case
from sweep.model.job import NO_GRADIENTS, NVIDIA_PLATFORMS, Answer, Computed, DeviceInfo, Job, NoResult
from sweep.model.keys import AUTO_PADDINGS
from sweep.model.roles import SYMBOLS, Tensor
from sweep.model.text import indented
from sweep.model.twins import paired
from sweep.model.verdict import Status


class Runtime(Device):
    # The modules to import, each with the package whose version goes in the manifest.
    packages: ClassVar[Mapping[str, str]] = {}
    # Set before those imports.
    environment: ClassVar[Mapping[str, str]] = {}
    # A top-level function, which repro scripts copy. It gets a list of calls in one dtype, and the options
    # as keywords, and returns an array for each call. NotImplementedError declares a limit.
    # With `takes_twins` it may also get `twins`: as many calls again, which differ only in their values.
    compute: ClassVar[Callable[..., Sequence[Array]]]
    # Its library has no gradients, so they do not count among what it should have checked.
    forward_only: ClassVar[bool] = False

    @property
    def arguments(self) -> dict[str, str]:
        """The options that `compute` gets."""
        return self.settings

    def limit(self, call: Call) -> str | NoResult | None:
        """What the library lacks for this call, if anything."""
        return None

    def has_gradient(self, call: Call) -> bool:
        return not self.forward_only

    def hardware(self) -> tuple[str, str]:
        """The platform and the name of its hardware, or Unavailable."""
        return "cpu", host.processor()

    def describe(self, error: Exception) -> str:
        return describe(error)

    def cure(self) -> str:
        return f"install it with `pip install {' '.join(dict.fromkeys(self.packages.values()))}`"

    def load(self) -> None:
        host.keep_temporary_files_private()
        os.environ.update(self.environment)
        for module, package in self.packages.items():
            try:
                importlib.import_module(module)
            except ImportError as error:
                is_missing = isinstance(error, ModuleNotFoundError) and error.name in self._top_modules
                problem = f"{package} cannot be imported ({error}); {self.cure()}"
                raise (Absent if is_missing else Unavailable)(problem) from None

    @property
    def _top_modules(self) -> set[str]:
        return {module.partition(".")[0] for module in self.packages}

    def start(self) -> DeviceInfo:
        versions = {package: _version(module, package) for module, package in self.packages.items()}
        platform, hardware = self.hardware()
        self._on_cpu = platform == "cpu"
        on_gpu = platform in NVIDIA_PLATFORMS
        processes = 1 if platform == "tpu" else nvidia.processes_on() if on_gpu else None
        return self.info(platform, hardware, versions, max_processes=processes, is_per_gpu=on_gpu)

    def run(self, jobs: Mapping[int, Job]) -> Iterator[Reply]:
        # Each entry is a call with its job's index, or two if the second is the first one's twin.
        packs: dict[Any, list[list[tuple[int, Call]]]] = defaultdict(list)
        numbered = list(jobs.items())
        for pair in paired(numbered, lambda one: one[1].case) if self.takes_twins else zip(numbered):
            for tensor in pair[0][1].case.tensors:
                calls = [(index, call_of(job, tensor)) for index, job in pair]
                if refusal := self._refusal(call := calls[0][1]):
                    yield from ((index, {tensor: refusal}) for index, _ in calls)
                else:
                    # A lone job may come from a pack that failed, so each of its tensors runs apart.
                    packs[call.dtype, call.is_a_graph, len(jobs) == 1 and tensor].append(calls)
        for pack in packs.values():
            firsts = [pair[0][1] for pair in pack]
            # A call that has no twin runs again in that one's place, and keeps its first answer.
            twins = [pair[-1][1] for pair in pack] if max(map(len, pack)) > 1 else []
            answers = self._answers(firsts, twins, is_alone=len(jobs) == 1)
            for place, calls in enumerate(pack):
                for (index, call), answer in zip(calls, answers[place :: len(pack)], strict=False):
                    yield index, {call.tensor: answer}

    def _refusal(self, call: Call) -> Answer | None:
        if call.tensor != "output" and not self.has_gradient(call):
            return NO_GRADIENTS
        limit = self.limit(call)
        return NoResult(Status.UNSUPPORTED, limit) if limit and isinstance(limit, str) else limit or None

    def survives(self, error: BaseException) -> bool:
        if not isinstance(error, Exception):
            return False
        return self._on_cpu or type(error) is NotImplementedError or self._still_computes()

    def _still_computes(self) -> bool:
        """A compiler's refusal does an accelerator no harm, but after a stray access every call fails."""
        case = Case.of(op="conv2d", size=1, kernel=1, grads="none")
        job = Job(case, {role: np.full(case.shapes[role], 3, np.float32) for role in case.roles})
        try:
            return bool(type(self).compute([call_of(job, "output")], **self.arguments)[0].item() == 9)
        except Exception:
            return False

    def _answers(self, calls: list[Call], twins: list[Call], is_alone: bool) -> list[Answer]:
        pack = [*calls, *twins]
        before = [_snapshot(call) for call in pack]
        try:
            results = type(self).compute(calls, **self.arguments, **({"twins": twins} if twins else {}))
        except Exception as error:
            if not (is_alone and self.survives(error)):
                raise  # the runner splits the pack, until the error belongs to one case
            if type(error) is NotImplementedError:
                return [NoResult(Status.UNSUPPORTED, str(error) or "NotImplementedError")]
            return [NoResult(Status.ERROR, self.describe(error))]
        answers: list[Answer] = []
        for call, y, was in zip(pack, results, before, strict=True):
            changed = tuple(role for role, now in _snapshot(call).items() if now != was[role])
            answers.append(
                Computed(widen(y), dtype_of(y), call.kernel, changed, not_in_int8=call.not_in_int8)
            )
        return answers

    def script_setup(self, info: DeviceInfo) -> list[str]:
        return host.script_environment({**info.flags, **self.environment}, self.settings)

    def script_call(self, case: Case, tensor: str) -> ScriptCall:
        return script_with_a_call(case, tensor, self.script_expression())

    def script_expression(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self.arguments.items())
        return f"{type(self).compute.__name__}([call]{options})[0]"

    def script_functions(self) -> list[Callable[..., Any]]:
        return [type(self).compute]


def _version(module: str, package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:  # built from source, or under another name such as onnxruntime-gpu
        return str(getattr(importlib.import_module(module.partition(".")[0]), "__version__", "unknown"))


def _form(case: Case, tensor: str, operands: dict[str, Array]) -> Call:
    before, after = zip(*case.pads, strict=True)
    numbers = case.stride, before, after, case.output_padding, case.dilation, case.groups
    auto_pad = case.padding_mode if case.padding in AUTO_PADDINGS else ""
    later = auto_pad, case.pre, case.post_ops, case.zero_point
    return Call(tensor, case.transposed, *numbers, case.shapes["grad_output"], operands, *later)


def _operands(case: Case, tensor: str) -> list[Tensor]:
    return [one for one in case.operands if one.role != "grad_output" or tensor != "output"]


def call_of(job: Job, tensor: str) -> Call:
    arrays = {
        SYMBOLS[one.role]: narrow(job.operands[one.role], one.dtype) for one in _operands(job.case, tensor)
    }
    return _form(job.case, tensor, arrays)


def _snapshot(call: Call) -> dict[str, bytes]:
    return {role: call.operands[name].tobytes() for role, name in SYMBOLS.items() if name in call.operands}


def script_with_a_call(case: Case, tensor: str, expression: str) -> ScriptCall:
    """The lines make `call`, and `expression` gives its result."""
    form = _form(case, tensor, {})
    given = [one for one in fields(Call) if one.name != "operands" and getattr(form, one.name) != one.default]
    operands = ", ".join(f"{SYMBOLS[one.role]}={SYMBOLS[one.role]}_" for one in _operands(case, tensor))
    arguments = [
        *(f"{one.name}={getattr(form, one.name)!r}," for one in given),
        f"operands=dict({operands}),",
    ]
    return ScriptCall(["call = Call(", *indented(arguments), ")", f"result = {expression}"])
