"""Many cases traced into one XLA graph, since XLA's time is nearly all compilation."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
import torch_xla
from torch_xla.debug import metrics

from sweep.devices.base import Reply
from sweep.devices.pytorch import eager
from sweep.devices.pytorch.loop import LOOPS
from sweep.devices.pytorch.tensors import as_tensor
from sweep.model.job import Answer, Job, NoResult, undeclared
from sweep.model.roles import OPERAND_OF
from sweep.model.twins import paired, turns
from sweep.model.verdict import Status


class _Inputs:
    """The graph's parameters, one for each distinct operand. XLA tensors have no strides, so no layouts."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._placed: dict[tuple[int, int, bool], torch.Tensor] = {}

    def of(self, job: Job, pair: Sequence[Job]) -> dict[str, torch.Tensor]:
        """An operand is shared only if its twin is too, so that both get the very same graph."""
        wanted = [OPERAND_OF[name] for name in job.case.tensors[1:]]
        tensors = {}
        for role, values in job.operands.items():
            key = (id(pair[0].operands[role]), id(pair[-1].operands[role]), role in wanted)
            if key not in self._placed:
                # Made on the host: XLA could fold a tensor that was made in the graph into a constant.
                on_host = as_tensor(values).to(getattr(torch, job.case.operand(role).dtype))
                self._placed[key] = on_host.to(self._device).requires_grad_(role in wanted)
            tensors[role] = self._placed[key]
        return tensors


def run_pack(jobs: Mapping[int, Job], device: torch.device) -> Iterator[Reply]:
    """The twins are traced as the same graph again, which torch-xla finds in its cache."""
    pairs = list(paired(jobs, lambda index: jobs[index].case))
    for turn, answered in turns(pairs):
        inputs = _Inputs(device)
        traced: dict[int, dict[str, Any]] = {}
        for index, pair in zip(turn, pairs, strict=True):
            case = jobs[index].case
            loop = LOOPS.get(jobs[index].call)
            # A loop writes to its operands, so it shares none.
            tensors = (_Inputs(device) if loop else inputs).of(jobs[index], [jobs[one] for one in pair])
            metrics.clear_counters()
            if loop:
                in_all = eager.run_loop(loop, case, tensors)
                traced[index] = {
                    name: _fallback() or one for name, one in zip(case.tensors, in_all, strict=True)
                }
                continue
            output = eager.functional(case, tensors)
            results = traced[index] = {"output": _fallback() or output}
            if len(jobs) == 1:
                # A lone case may come from a pack that failed. Send its output first, in case backward fails.
                yield from _fetch(traced)
                results.clear()
            if case.tensors[1:]:
                gradients = eager.by_autograd(case, tensors, output)
                fallback = _fallback()
                results |= {
                    name: fallback or one for name, one in zip(case.tensors[1:], gradients, strict=True)
                }
        yield from (reply for reply in _fetch(traced) if reply[0] not in answered)


def without_fallbacks(stages: Iterator[dict[str, Answer]]) -> Iterator[dict[str, Answer]]:
    """The stages are those of a job that a user's file runs on XLA tensors."""
    metrics.clear_counters()
    for answers in stages:
        if fallback := _fallback():
            cure = "use ops that torch-xla can lower, or decline the case in supports(case)"
            answers = dict.fromkeys(answers, undeclared(fallback.message, cure))
        yield answers


def _fallback() -> NoResult | None:
    """torch-xla runs an op that it cannot lower on the CPU, and tells only its counters."""
    ops = sorted(name for name in metrics.counter_names() if name.startswith("aten::"))
    ops = [name for name in ops if name != "aten::_local_scalar_dense"]  # `.item()` only reads a value
    if not ops:
        return None
    return NoResult(Status.UNSUPPORTED, f"torch-xla handed {', '.join(ops)} back to PyTorch's CPU kernels")


def _fetch(traced: dict[int, dict[str, Any]]) -> Iterator[Reply]:
    torch_xla.sync(wait=True)
    tensors = [
        one for results in traced.values() for one in results.values() if isinstance(one, torch.Tensor)
    ]
    # One call for them all, since each call waits for another thread.
    on_host = dict(zip(map(id, tensors), torch_xla._XLAC._xla_get_cpu_tensors(tensors), strict=True))
    for index, results in traced.items():
        yield index, {name: eager.answer(on_host.get(id(one), one)) for name, one in results.items()}
