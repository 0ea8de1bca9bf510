"""A device with accidents, and one that only computes. Workers import this, so it needs little."""

import os
import sys
import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from sweep.devices import registry
from sweep.devices.base import Device, Reply
from sweep.devices.spec import BACKWARD, DeviceSpec
from sweep.model.job import Job

# The seeds of the cases that have an accident.
CRASH, HANG = 1, 3
# About ten minutes.
_GPU_CYCLES = 10**12


class Drilled(DeviceSpec):
    def device(self) -> Device:
        device: Any = super().device()
        device.replies = partial(_run_with_accidents, device.replies)
        return device  # type: ignore[no-any-return]


def _run_with_accidents(run: Any, jobs: Sequence[Job]) -> Iterator[Reply]:
    """The real calls come first, so that the worker holds the hardware when it dies."""
    replies, seeds = list(run(jobs)), {job.planned.seed for job in jobs}
    torch: Any = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        if CRASH in seeds:
            # An index past the end fails an assertion in the kernel, which poisons the context.
            torch.zeros(1, device="cuda").index_select(0, torch.tensor([9], device="cuda"))
        elif HANG in seeds:
            torch.cuda._sleep(_GPU_CYCLES)
        torch.cuda.synchronize()
    elif CRASH in seeds:
        os.abort()
    elif HANG in seeds:
        time.sleep(3600)
    yield from replies


class Looped(DeviceSpec):
    """It runs a pack's jobs one at a time, and answers nothing."""

    @property
    def is_plain_torch(self) -> bool:
        return (
            self.back_end in (*registry.DEFAULT_DEVICES, registry.OTHER_TORCH)
            and BACKWARD not in self.options
        )

    def device(self) -> Device:
        device: Any = super().device()
        device.replies = (
            partial(_torch_loop, device) if self.is_plain_torch else partial(_loop, device.replies)
        )
        return device  # type: ignore[no-any-return]


def _torch_loop(holder: Any, jobs: Sequence[Job]) -> Iterator[Reply]:
    import torch

    for case in (job.case for job in jobs):
        x, w = (
            torch.ones(case.shapes[r], device=holder.device).requires_grad_() for r in ("input", "weight")
        )
        y = getattr(torch.nn.functional, case.op)(x, w, **case.keywords)
        y.sum().backward()
        for result in filter(torch.is_tensor, (y.detach(), x.grad, w.grad)):
            result.cpu()
    return iter(())


def _loop(run: Any, jobs: Sequence[Job]) -> Iterator[Reply]:
    for job in jobs:
        list(run([job]))
    return iter(())
