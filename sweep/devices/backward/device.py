"""A device whose gradients come from its forward convolutions, by our own decomposition."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from sweep.devices.backward.recipe import as_convolution
from sweep.devices.base import Device, Reply, ScriptCall
from sweep.devices.call import Call, widen
from sweep.devices.kernel_file import KernelFile
from sweep.devices.runtime import call_of, script_with_a_call
from sweep.model.case import Case, keys_of_aten_call
from sweep.model.job import Answer, Computed, DeviceInfo, Job, NoResult
from sweep.model.roles import OPERAND_OF, SYMBOLS
from sweep.model.steps import BORDERS
from sweep.model.verdict import Status


class Rewritten(Device):
    """The output is the inner device's own."""

    def __init__(self, inner: Device, backward: str) -> None:
        self.inner = inner
        self.backward = backward

    def load(self) -> None:
        self.inner.load()

    def load_own_code(self) -> KernelFile | None:
        return self.inner.load_own_code()

    def start(self) -> DeviceInfo:
        return replace(self.inner.start(), calls=())

    def survives(self, error: BaseException) -> bool:
        return self.inner.survives(error)

    def run(self, jobs: Mapping[int, Job]) -> Iterator[Reply]:
        places = list(jobs)
        for number, answers in self.inner.replies([job.forward for job in jobs.values()]):
            yield places[number], answers
        yield from self.gradients(jobs)

    @abstractmethod
    def gradients(self, jobs: Mapping[int, Job]) -> Iterator[Reply]: ...

    def script_setup(self, info: DeviceInfo) -> list[str]:
        return self.inner.script_setup(info)

    def script_functions(self) -> list[Callable[..., Any]]:
        return self.inner.script_functions()

    def script_call(self, case: Case, tensor: str) -> ScriptCall:
        if tensor == "output":
            return self.inner.script_call(replace(case, grads="none"), tensor)
        return self.script_gradient(case, tensor)

    @abstractmethod
    def script_gradient(self, case: Case, tensor: str) -> ScriptCall: ...


def job_of(call: Call) -> Job:
    """A rewrite makes Calls, since scripts copy it. Their padding is the same on both sides."""
    geometry = call.stride, call.before, call.dilation, call.transposed, call.output_padding, call.groups
    keys = keys_of_aten_call(call.operands["x"].shape, call.operands["w"].shape, *geometry)
    grads = "none" if call.tensor == "output" else OPERAND_OF[call.tensor]
    case = Case.of(**keys, bias="b" in call.operands, dtype=call.dtype, grads=grads)
    return Job(case, {role: widen(call.operands[SYMBOLS[role]]) for role in case.roles})


def inside(job: Job, answer: NoResult) -> NoResult:
    """The inner case goes on a line of its own, since a message's first line tells its cause."""
    where = "" if answer.status is Status.UNSUPPORTED else f"\nin the rewrite's `{job.case}`"
    return replace(answer, message=answer.message + where)


class Decomposed(Rewritten):
    def __init__(self, inner: Device, backward: str) -> None:
        super().__init__(inner, backward)
        # The recipes pad with zeros.
        self.case_features = frozenset(inner.case_features) - {"sampled", *BORDERS}

    def gradients(self, jobs: Mapping[int, Job]) -> Iterator[Reply]:
        wanted = [(index, name) for index, job in jobs.items() for name in job.case.tensors[1:]]
        size = 1 if len(jobs) == 1 else self.inner.pack_size
        for start in range(0, len(wanted), size):
            recipes = [as_convolution(call_of(jobs[n], name)) for n, name in wanted[start : start + size]]
            inner = [job_of(convolution) for convolution, _ in recipes]
            for number, answers in self.inner.replies(inner):
                index, name = wanted[start + number]
                yield index, {name: _finished(inner[number], answers["output"], recipes[number][1])}

    def script_gradient(self, case: Case, tensor: str) -> ScriptCall:
        return script_with_a_call(
            case, tensor, f"decomposed(call, lambda call: {self.inner.script_expression()})"
        )


def _finished(job: Job, answer: Answer, finish: Any) -> Answer:
    expected = job.case.shapes["grad_output"]
    if isinstance(answer, Computed) and answer.values.shape != expected:
        answer = NoResult(Status.WRONG_SHAPE, f"shape {list(answer.values.shape)}, expected {list(expected)}")
    if isinstance(answer, NoResult):
        return inside(job, answer)
    return replace(answer, values=finish(answer.values).copy())
