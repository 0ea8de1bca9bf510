"""Many cases compiled as one function. Only device processes import this."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from sweep.devices.base import Reply
from sweep.devices.pytorch import eager
from sweep.model.case import Case
from sweep.model.job import Job
from sweep.model.tensors import OPERAND_OF

Compile = Callable[[Callable[..., Any]], Callable[..., Any]]


def run_pack(taken: Mapping[int, Job], device: torch.device, compile: Compile) -> Iterator[Reply]:
    def forward(work: Sequence[tuple[Case, eager.Tensors]]) -> Any:
        calls = [(getattr(torch, case.op), *eager.arguments(case, given)) for case, given in work]
        return compile(lambda: [op(*operands, **named) for op, operands, named in calls])()

    if len(taken) == 1:
        ((index, job),) = taken.items()
        yield from ((index, some) for some in eager.run_job(job, device, lambda *one: forward([one])[0]))
    elif taken:
        placed = {index: eager.Placed(job, device) for index, job in taken.items()}
        outputs = dict(zip(taken, forward([(taken[n].case, placed[n].tensors) for n in taken]), strict=True))
        yield from ((index, placed[index].answers(["output"], [y])) for index, y in outputs.items())
        wanted = [(index, name) for index, job in taken.items() for name in job.case.tensors[1:]]
        sources = list(dict.fromkeys(index for index, _ in wanted))
        if wanted:
            gradients = torch.autograd.grad(
                [outputs[index] for index in sources],
                [placed[index].tensors[OPERAND_OF[name]] for index, name in wanted],
                [placed[index].tensors["grad_output"] for index in sources],
            )
            for (index, name), gradient in zip(wanted, gradients, strict=True):
                yield index, placed[index].answers([name], [gradient])
