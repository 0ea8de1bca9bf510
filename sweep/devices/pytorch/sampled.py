"""A case with `fill=sampled`: its operands grow on the device, and only some outputs leave it."""

import os
from math import prod

import torch

from sweep.devices.pytorch import eager
from sweep.devices.pytorch.tensors import as_tensor
from sweep.model.job import Answer, Job, NoResult, undeclared
from sweep.model.layouts import lay_out
from sweep.model.sampled import sampled_places
from sweep.model.verdict import Status

# The operands and the output, and a copy of each in a layout of the library's own.
_COPIES = 2
_CURE = "use a larger machine, or leave the case out with --where"


def run_sampled(job: Job, device: torch.device) -> Answer:
    case, dtype = job.case, getattr(torch, job.case.dtype)
    needed = _COPIES * dtype.itemsize * sum(map(prod, case.shapes.values()))
    if needed > (present := _memory_of(device)):
        return undeclared(
            f"it needs {needed / 1e9:.0f} GB of memory, and there are {present / 1e9:.0f}", _CURE
        )
    try:
        tensors = {}
        for role, shape, _, layout_name in case.operands:
            layout, pattern = lay_out(shape, layout_name), as_tensor(job.operands[role]).to(device, dtype)
            memory = pattern.repeat(layout.storage_size // max(len(pattern), 1) + 1)
            tensors[role] = memory.as_strided(shape, layout.strides, layout.offset)
        output = eager.functional(case, tensors)
    except RuntimeError as error:
        if "out of memory" in str(error) or "can't allocate memory" in str(error):
            return undeclared("the device's memory is too small for it", _CURE)
        return eager.unsupported(error)
    if output.shape != (wanted := case.shapes["grad_output"]):
        return NoResult(Status.WRONG_SHAPE, f"shape {list(output.shape)}, expected {list(wanted)}")
    index = tuple(
        torch.tensor(axis.tolist(), dtype=torch.int64, device=device) for axis in sampled_places(case)
    )
    return eager.answer(output[index], eager.selected_kernel(case, tensors))


def _memory_of(device: torch.device) -> int:
    if device.type == "cuda":
        return int(torch.cuda.mem_get_info(device)[1])
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
