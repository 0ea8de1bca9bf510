"""A device whose gradients come from its forward convolutions, by our own decomposition."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from sweep.devices.backward.recipe import as_convolution, decomposed
from sweep.devices.base import Device, Reply
from sweep.devices.runtime import SCRIPT_NEEDS, call_of, job_of, script_lines
from sweep.model.case import Case
from sweep.model.job import Answer, Computed, DeviceInfo, Job, NoResult
from sweep.model.steps import BORDERS
from sweep.model.verdict import Status


class Rewritten(Device):
    """The output is the inner device's own."""

    def __init__(self, inner: Device, backward: str) -> None:
        self.inner = inner
        self.backward = backward

    def load(self) -> None:
        self.inner.load()

    def start(self) -> DeviceInfo:
        return self.inner.start()

    def survives(self, error: BaseException) -> bool:
        return self.inner.survives(error)

    def outputs(self, jobs: Sequence[Job]) -> Iterator[Reply]:
        return self.inner.run([job.forward for job in jobs])

    def repro_setup(self, info: DeviceInfo) -> list[str]:
        return self.inner.repro_setup(info)

    def repro_needs(self) -> list[Any]:
        return [*self.inner.repro_needs(), *self.inner.repro_result()[1]]

    def repro_call(self, case: Case, tensor: str) -> list[str]:
        if tensor == "output":
            return self.inner.repro_call(replace(case, grads="none"), tensor)
        return self.repro_gradient(case, tensor)

    @abstractmethod
    def repro_gradient(self, case: Case, tensor: str) -> list[str]:
        """As `repro_call`, through the rewrite."""


def inside(job: Job, answer: NoResult) -> NoResult:
    """On a line of its own, since the first line of a message tells one cause from another."""
    where = "" if answer.status is Status.UNSUPPORTED else f"\nin the rewrite's `{job.case}`"
    return replace(answer, message=answer.message + where)


class Decomposed(Rewritten):
    def __init__(self, inner: Device, backward: str) -> None:
        super().__init__(inner, backward)
        # The recipes pad with zeros.
        self.case_features = frozenset(inner.case_features) - {"sampled", *BORDERS}

    def run(self, jobs: Sequence[Job]) -> Iterator[Reply]:
        yield from self.outputs(jobs)
        wanted = [(index, name) for index, job in enumerate(jobs) for name in job.case.tensors[1:]]
        size = 1 if len(jobs) == 1 else self.inner.pack_size
        for start in range(0, len(wanted), size):
            recipes = [as_convolution(call_of(jobs[n], name)) for n, name in wanted[start : start + size]]
            inner = [job_of(convolution) for convolution, _ in recipes]
            for number, answers in self.inner.run(inner):
                index, name = wanted[start + number]
                yield index, {name: _finished(inner[number], answers["output"], recipes[number][1])}

    def repro_needs(self) -> list[Any]:
        return [*super().repro_needs(), *SCRIPT_NEEDS, decomposed]

    def repro_gradient(self, case: Case, tensor: str) -> list[str]:
        return script_lines(case, tensor, f"decomposed(call, lambda call: {self.inner.repro_result()[0]})")


def _finished(job: Job, answer: Answer, finish: Any) -> Answer:
    expected = job.case.shapes["grad_output"]
    if isinstance(answer, Computed) and answer.values.shape != expected:
        answer = NoResult(Status.WRONG_SHAPE, f"shape {list(answer.values.shape)}, expected {list(expected)}")
    if isinstance(answer, NoResult):
        return inside(job, answer)
    return replace(answer, values=finish(answer.values).copy())
