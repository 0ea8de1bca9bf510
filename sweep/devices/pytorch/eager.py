"""One job, forward and backward, on torch tensors. Only device processes import this."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from typing import Any

import torch

from sweep.devices.pytorch.allocator import Margins
from sweep.devices.pytorch.calling import (
    BACKWARD_ROLES,
    FORWARD_ROLES,
    as_torch_takes,
    aten_geometry,
    aten_numbers,
    like_aten,
    needs_more_ops,
)
from sweep.devices.pytorch.deployed import as_deployed
from sweep.devices.pytorch.fresh_memory import fresh_memory, stray_write
from sweep.devices.pytorch.loop import LOOPS, with_backward
from sweep.devices.pytorch.profiling import marked
from sweep.devices.pytorch.tensors import Operand, computed
from sweep.devices.user_code import describe, is_raised_on_purpose
from sweep.model.case import Case
from sweep.model.job import Answer, Job, NoResult, undeclared
from sweep.model.roles import ATEN_GRADIENTS, OPERAND_OF, PLAIN_ROLES
from sweep.model.verdict import Status

# Limits that torch raises as a plain RuntimeError: older releases for a dtype, and mps for 3d.
_NO_KERNEL = re.compile(
    r""""[^"]+" not implemented for '\w+'"""
    r"|Conv(Transpose )?3D (with BF16 or FP16 types )?is not supported on MPS"
)

Tensors = Mapping[str, torch.Tensor]
Forward = Callable[[Case, Tensors], Any]
# Gives a tensor or a NoResult for each gradient that the case asks for.
Backward = Callable[[Case, Tensors], Sequence[Any]]
# Makes an answer of an error that tells of a limit, and raises any other again.
Refusal = Callable[[RuntimeError], NoResult]


def arguments(case: Case, tensors: Tensors) -> tuple[list[Any], dict[str, Any]]:
    """For a function of torch.nn.functional, or one like it."""
    later = {role: one for role, one in tensors.items() if role not in PLAIN_ROLES}
    return [tensors.get(role) for role in FORWARD_ROLES], case.keywords | later


def forward_by(function: Callable[..., Any], case: Case, tensors: Tensors) -> Any:
    operands, keywords = arguments(case, tensors)
    return function(*operands, **keywords)


def functional(case: Case, tensors: Tensors, convolution: Callable[..., Any] | None = None) -> Any:
    function = convolution or getattr(torch.nn.functional, case.op)
    if needs_more_ops(case):
        return forward_by(as_deployed(function), as_torch_takes(case), tensors)
    return forward_by(function, case, tensors)


def backward_by(
    function: Callable[..., Any], case: Case, tensors: Tensors, wanted: Sequence[str] = ()
) -> list[Any]:
    """The gradients from a function with the signature of `aten.convolution_backward`."""
    wanted = wanted or case.tensors[1:]
    operands: list[Any] = [tensors[role] for role in BACKWARD_ROLES]
    try:
        results = like_aten(function, *operands, *aten_numbers(case, wanted))
    except NotImplementedError as error:
        if len(wanted) == 1:
            return [declined(error)]
        # It may lack only one of them.
        return [backward_by(function, case, tensors, [name])[0] for name in wanted]
    return [results[ATEN_GRADIENTS.index(name)] for name in wanted]


def selected_kernel(case: Case, tensors: Tensors) -> str | None:
    """The path that PyTorch takes. Its interface is private, so a change in it costs only this column."""
    try:
        select: Any = torch._C._select_conv_backend
        return _name_of(select(*map(tensors.get, FORWARD_ROLES), *aten_geometry(case)))
    except (AttributeError, TypeError, RuntimeError):
        return None


@cache
def _name_of(path: Any) -> str | None:
    # The one after Mkldnn has no name in Python.
    unnamed = "MkldnnTranspose" if int(path) == int(type(path).Mkldnn) + 1 else None
    return unnamed if path.name == "???" else str(path.name)


def unsupported(error: RuntimeError) -> NoResult:
    """Raises the error again unless it declares a limit."""
    if not isinstance(error, NotImplementedError) and not _NO_KERNEL.fullmatch(str(error)):
        raise error
    return NoResult(Status.UNSUPPORTED, str(error).strip().partition("\n")[0] or "NotImplementedError")


def declined(error: RuntimeError) -> NoResult:
    """This is `unsupported` for the user's code, in which what PyTorch lacks is no declared limit."""
    answer = unsupported(error)
    if is_raised_on_purpose(error):
        return answer
    cure = (
        "mend the kernel, or declare the limit in supports(case) or by raising NotImplementedError yourself"
    )
    return undeclared(f"PyTorch raised {describe(error).splitlines()[0]}", cure)


def _without_history() -> NoResult:
    if not torch.is_grad_enabled():
        return undeclared("gradients are switched off here", "enable them, or declare FORWARD_ONLY = True")
    cure = "give the kernel a backward, or declare FORWARD_ONLY = True"
    return undeclared("the output has no autograd history, so training would not learn through it", cure)


def by_autograd(case: Case, tensors: Tensors, output: Any, refusal: Refusal = unsupported) -> Sequence[Any]:
    gradients = case.tensors[1:]
    if isinstance(output, NoResult):
        return [output] * len(gradients)
    if output.shape != tensors["grad_output"].shape:
        return [NoResult(Status.WRONG_SHAPE, "not computed, as the output has the wrong shape")] * len(
            gradients
        )
    if not output.requires_grad:
        return [_without_history()] * len(gradients)
    leaves = [tensors[OPERAND_OF[name]] for name in gradients]
    try:
        upstream = tensors["grad_output"].to(output.device)
        return torch.autograd.grad(output, leaves, upstream, allow_unused=True)
    except RuntimeError as error:
        return [refusal(error)] * len(gradients)


def run_loop(
    loop: Callable[..., list[Any]],
    case: Case,
    tensors: Tensors,
    forward: Forward = functional,
    backward: Backward | None = None,
    refusal: Refusal = unsupported,
) -> Sequence[Any]:
    """All the results of the case, from one of the functions of loop.py."""

    def replaced(operands: Sequence[Any]) -> Tensors:
        return {
            **tensors,
            **{role: one for role, one in zip(FORWARD_ROLES, operands, strict=True) if role in tensors},
        }

    def convolve(*operands: Any) -> Any:
        output = forward(case, replaced(operands))
        # A file may have only a backward.
        return torch.zeros_like(tensors["grad_output"]) if isinstance(output, NoResult) else output

    def gradients(upstream: Any, *operands: Any) -> list[Any]:
        assert backward is not None
        results = backward(case, {**replaced(operands), "grad_output": upstream})
        named = {
            name: one for name, one in zip(case.tensors[1:], results, strict=True) if torch.is_tensor(one)
        }
        return list(map(named.get, ATEN_GRADIENTS))

    function = with_backward(convolve, gradients) if backward else convolve
    try:
        return loop(function, list(map(tensors.get, FORWARD_ROLES)), tensors.get("grad_output"))
    except RuntimeError as error:
        return [refusal(error)] * len(case.tensors)


def operands_of(job: Job) -> dict[str, Operand]:
    return {one.role: Operand(job.operands[one.role], one.dtype, one.layout) for one in job.case.operands}


class Placed:
    """A job's operands on a device, in their layouts."""

    def __init__(
        self,
        job: Job,
        device: torch.device,
        for_autograd: bool = True,
        operands: dict[str, Operand] | None = None,
        with_margins: bool = False,
    ) -> None:
        self.case, self._loop, self._with_margins = job.case, LOOPS.get(job.call), with_margins
        self.operands = operands or operands_of(job)
        for operand in self.operands.values():
            operand.storage = operand.storage.to(device)
        self.tensors = {role: operand.view() for role, operand in self.operands.items()}
        self.kernel: str | None = None
        # Those of its latest call.
        self.margins = Margins()
        if for_autograd or self._loop:
            for name in job.case.tensors[1:]:
                self.tensors[OPERAND_OF[name]].requires_grad_()

    def stages(
        self, forward: Forward = functional, backward: Backward | None = None, refusal: Refusal = unsupported
    ) -> Iterator[tuple[Sequence[str], Sequence[Any]]]:
        """The output, then the gradients, with their names: through autograd unless there is a `backward`."""
        case, tensors, gradients = self.case, self.tensors, self.case.tensors[1:]
        if forward is functional:
            forward = partial(functional, convolution=self._convolution)
        if self._loop:
            with self._calling(case.tensors):
                in_all = run_loop(self._loop, case, tensors, forward, backward, refusal)
            yield case.tensors, in_all
            return
        try:
            with self._calling(["output"]):
                output = forward(case, tensors)
        except RuntimeError as error:
            output = refusal(error)
        if not isinstance(output, torch.Tensor | NoResult):
            raise TypeError(f"{case.op} returned {type(output).__name__}, not a tensor")
        yield ["output"], [output]
        if gradients:
            with self._calling(gradients):
                results = backward(case, tensors) if backward else by_autograd(case, tensors, output, refusal)
            yield gradients, results

    @contextmanager
    def _calling(self, names: Sequence[str]) -> Iterator[None]:
        shapes = (self.case.result(name).shape for name in names)
        memory = fresh_memory(shapes, self.tensors["input"], self._with_margins)
        with memory as self.margins, marked(self.case, names[0]):
            yield

    def _convolution(self, *operands: Any, **named: Any) -> Any:
        """Its operands and padding may be other than the case's by now, and they decide the kernel."""
        case = self.case
        if named["padding"] != case.padding:
            padding = named["padding"]
            case = replace(
                case, padding=padding if isinstance(padding, str) else tuple(padding), padding_after=None
            )
        self.kernel = selected_kernel(case, dict(zip(FORWARD_ROLES, operands, strict=True)))
        return getattr(torch.nn.functional, case.op)(*operands, **named)

    def answers(self, names: Sequence[str], results: Sequence[Any]) -> dict[str, Answer]:
        changed = tuple(role for role, operand in self.operands.items() if operand.changed())
        named = dict(zip(names, results, strict=True))
        strayed = stray_write(self.margins, named)
        return {name: answer(one, self.kernel, changed, strayed) for name, one in named.items()}


def run_job(
    job: Job,
    device: torch.device,
    forward: Forward = functional,
    backward: Backward | None = None,
    refusal: Refusal = unsupported,
    **placing: Any,
) -> Iterator[dict[str, Answer]]:
    placed = Placed(job, device, backward is None, **placing)
    for names, results in placed.stages(forward, backward, refusal):
        yield placed.answers(names, results)


def answer(
    result: Any, kernel: str | None = None, changed: tuple[str, ...] = (), strayed: str = ""
) -> Answer:
    if isinstance(result, torch.Tensor):
        return computed(result, kernel, changed, strayed)
    if isinstance(result, NoResult):
        return result
    # Autograd takes a missing gradient for zero, so this is a fault until the device declares a limit.
    got = "None" if result is None else type(result).__name__
    return NoResult(Status.ERROR, f"the gradient is {got}; return a tensor or raise NotImplementedError")
