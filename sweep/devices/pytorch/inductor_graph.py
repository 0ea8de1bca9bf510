"""Many cases compiled as one function. Only device processes import this."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch._dynamo.utils import counters

from sweep.devices.base import Reply
from sweep.devices.pytorch import eager
from sweep.devices.pytorch.calling import as_torch_takes, needs_more_ops
from sweep.devices.pytorch.deployed import as_deployed
from sweep.devices.pytorch.fresh_memory import fresh_memory, stray_write
from sweep.model.case import Case
from sweep.model.job import Answer, Computed, Job
from sweep.model.roles import OPERAND_OF
from sweep.model.twins import paired, turns

_REWRITE = re.compile(r"\w*(folding|fusion|conv_bn_eval)|qconv\w*(prepack|unary|binary)")

Compile = Callable[[Callable[..., Any]], Callable[..., Any]]


def _function_of(case: Case) -> Any:
    return (
        as_deployed(getattr(torch, case.op))
        if needs_more_ops(case) and not case.is_quantized
        else getattr(torch, case.op)
    )


def run_frozen(job: Job, device: torch.device, freeze: Compile) -> dict[str, Answer]:
    """Its kernel is the rewrites that Inductor made."""
    counters["inductor"].clear()
    # Its weights are constants by design, so a training loop is none of its business.
    placed = eager.Placed(replace(job, case=as_torch_takes(job.case), call=""), device)
    ((names, results),) = placed.stages(partial(eager.forward_by, freeze(_function_of(job.case))))
    rewrites = sorted(
        name.removesuffix("_matcher_count") for name, count in counters["inductor"].items() if count
    )
    placed.kernel = "; ".join(name for name in rewrites if _REWRITE.fullmatch(name)) or None
    (output,) = placed.answers(names, results).values()
    if isinstance(output, Computed) and job.case.is_quantized and "qconv" not in (placed.kernel or ""):
        output = replace(output, not_in_int8="Inductor ran it in float")
    return {"output": output}


def run_pack(taken: Mapping[int, Job], device: torch.device, compile: Compile) -> Iterator[Reply]:
    compiled = compile(lambda calls: [op(*operands, **named) for op, operands, named in calls])

    def forward(work: Sequence[tuple[Case, eager.Tensors]]) -> Any:
        return compiled(
            [(_function_of(case), *eager.arguments(as_torch_takes(case), given)) for case, given in work]
        )

    if len(taken) == 1:
        ((index, job),) = taken.items()
        yield from ((index, some) for some in eager.run_job(job, device, lambda *one: forward([one])[0]))
    elif taken:
        for turn, answered in turns(list(paired(taken, lambda index: taken[index].case))):
            replies = _run_together({index: eager.Placed(taken[index], device) for index in turn}, forward)
            yield from (reply for reply in replies if reply[0] not in answered)


def _run_together(placed: Mapping[int, eager.Placed], forward: Callable[..., Any]) -> Iterator[Reply]:
    like = next(iter(placed.values())).tensors["input"]

    def checked(call: Callable[[], Any]) -> Any:
        """The error has the pack split, until the write belongs to one case."""
        with fresh_memory([], like) as margins:
            results = call()
        if where := stray_write(margins, {}):
            raise RuntimeError(f"the compiled cases wrote {where}")
        return results

    work = [(one.case, one.tensors) for one in placed.values()]
    outputs = dict(zip(placed, checked(partial(forward, work)), strict=True))
    yield from ((index, placed[index].answers(["output"], [y])) for index, y in outputs.items())
    wanted = [(index, name) for index, one in placed.items() for name in one.case.tensors[1:]]
    sources = list(dict.fromkeys(index for index, _ in wanted))
    if wanted:
        backward = partial(
            torch.autograd.grad,
            [outputs[index] for index in sources],
            [placed[index].tensors[OPERAND_OF[name]] for index, name in wanted],
            [placed[index].tensors["grad_output"] for index in sources],
        )
        for (index, name), gradient in zip(wanted, checked(backward), strict=True):
            yield index, placed[index].answers([name], [gradient])
