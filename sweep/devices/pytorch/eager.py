"""One job, forward and backward, on torch tensors. Only device processes import this."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import torch

from sweep.devices.pytorch.tensors import Operand, computed, poison_next_blocks
from sweep.model.case import OPERAND_OF, Case
from sweep.model.job import Answer, Job, NoResult
from sweep.model.row import Status
from sweep.model.tensors import layout_name

# Older releases of torch raise this as a plain RuntimeError.
_NO_KERNEL_FOR_DTYPE = re.compile(r"""^"[^"]+" not implemented for '\w+'""")

Tensors = Mapping[str, torch.Tensor]
Forward = Callable[[Case, Tensors], Any]
# Gives a tensor or a NoResult for each gradient that the case asks for.
Backward = Callable[[Case, Tensors], Sequence[Any]]


def functional(case: Case, tensors: Tensors) -> Any:
    function = getattr(torch.nn.functional, case.op)
    return function(tensors["input"], tensors["weight"], tensors.get("bias"), **case.keywords)


def selected_kernel(case: Case, tensors: Tensors) -> str | None:
    """The path that PyTorch takes. Its interface is private, so a change in it costs only this column."""
    arguments = (
        case.stride,
        case.leading_pads,
        case.dilation,
        case.transposed,
        case.output_padding,
        case.groups,
    )
    try:
        select: Any = torch._C._select_conv_backend
        path = select(tensors["input"], tensors["weight"], tensors.get("bias"), *arguments)
        return _name_of(path)
    except (AttributeError, TypeError, RuntimeError):
        return None


@cache
def _name_of(path: Any) -> str | None:
    # The one after Mkldnn has no name in Python.
    unnamed = "MkldnnTranspose" if int(path) == int(type(path).Mkldnn) + 1 else None
    return unnamed if path.name == "???" else str(path.name)


def unsupported(error: RuntimeError) -> NoResult:
    """Raises the error again unless it declares a limit."""
    if not isinstance(error, NotImplementedError) and not _NO_KERNEL_FOR_DTYPE.fullmatch(str(error)):
        raise error
    return NoResult(Status.UNSUPPORTED, str(error).strip().partition("\n")[0] or "NotImplementedError")


def by_autograd(case: Case, tensors: Tensors, output: Any) -> Sequence[Any]:
    gradients = case.tensors[1:]
    if isinstance(output, NoResult):
        return [output] * len(gradients)
    if output.shape != tensors["grad_output"].shape:
        return [NoResult(Status.WRONG_SHAPE, "not computed, as the output has the wrong shape")] * len(
            gradients
        )
    if not output.requires_grad:
        return [NoResult(Status.UNSUPPORTED, "the output has no autograd history")] * len(gradients)
    leaves = [tensors[OPERAND_OF[name]] for name in gradients]
    try:
        upstream = tensors["grad_output"].to(output.device)
        return torch.autograd.grad(output, leaves, upstream, allow_unused=True)
    except RuntimeError as error:
        return [unsupported(error)] * len(gradients)


def operands_of(job: Job) -> dict[str, Operand]:
    case = job.case
    return {role: Operand(one, case.dtype, layout_name(case, role)) for role, one in job.operands.items()}


class Placed:
    """A job's operands on a device, in their layouts."""

    def __init__(
        self,
        job: Job,
        device: torch.device,
        for_autograd: bool = True,
        operands: dict[str, Operand] | None = None,
    ) -> None:
        self.case = job.case
        self.operands = operands or operands_of(job)
        for operand in self.operands.values():
            operand.storage = operand.storage.to(device)
        self.tensors = {role: operand.view() for role, operand in self.operands.items()}
        self.kernel: str | None = None
        for name in job.case.tensors[1:] if for_autograd else ():
            self.tensors[OPERAND_OF[name]].requires_grad_()

    def stages(
        self, forward: Forward = functional, backward: Backward | None = None
    ) -> Iterator[tuple[Sequence[str], Sequence[Any]]]:
        """The output, then the gradients, with their names: through autograd unless there is a `backward`."""
        case, tensors, gradients = self.case, self.tensors, self.case.tensors[1:]
        self.kernel = selected_kernel(case, tensors) if forward is functional else None
        poison_next_blocks([case.shapes["grad_output"]], tensors["input"])
        try:
            output = forward(case, tensors)
        except RuntimeError as error:
            output = unsupported(error)
        if not isinstance(output, torch.Tensor | NoResult):
            raise TypeError(f"{case.op} returned {type(output).__name__}, not a tensor")
        yield ["output"], [output]
        if gradients:
            poison_next_blocks([case.shapes[OPERAND_OF[name]] for name in gradients], tensors["input"])
            yield gradients, backward(case, tensors) if backward else by_autograd(case, tensors, output)

    def answers(self, names: Sequence[str], results: Sequence[Any]) -> dict[str, Answer]:
        changed = tuple(role for role, operand in self.operands.items() if operand.changed())
        return {name: answer(one, self.kernel, changed) for name, one in zip(names, results, strict=True)}


def run_job(
    job: Job, device: torch.device, forward: Forward = functional, backward: Backward | None = None
) -> Iterator[dict[str, Answer]]:
    placed = Placed(job, device, for_autograd=backward is None)
    for names, results in placed.stages(forward, backward):
        yield placed.answers(names, results)


def answer(result: Any, kernel: str | None = None, changed: tuple[str, ...] = ()) -> Answer:
    if isinstance(result, torch.Tensor):
        return computed(result, kernel, changed)
    if isinstance(result, NoResult):
        return result
    # Autograd takes a missing gradient for zero, so this is a fault until the device declares a limit.
    got = "None" if result is None else type(result).__name__
    return NoResult(Status.ERROR, f"the gradient is {got}; return a tensor or raise NotImplementedError")
