"""Catching a stray access on the CPU. Repro scripts hold copies of `beside_a_page` and `with_margins`.

An operand lies beside a page that cannot be touched, so that a stray read is a crash. Only one page is closed
at a time, which is how the crash can name the operand and the side. What the call allocates gets margins.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import numpy as np

from sweep.devices.base import MISALIGNED, Suspicion
from sweep.model.calls import GUARDED_ALIGNED
from sweep.model.job import Answer, Computed, Job, NoResult
from sweep.model.verdict import Status

Stages = Iterator[dict[str, Answer]]

# In bytes. It is what PyTorch's own allocator gives.
ALIGNMENT = 64
CPU_MARGIN = 1024
# It is no NaN, since adding to one would leave it as it is.
CANARY = 0xA5
MOST_BLOCKS = 512


def beside_a_page(tensor: Any, at_end: bool, alignment: int, closed: bool = True) -> Any:
    """A copy whose memory begins at the edge of a page, or ends as near to one as its alignment allows."""
    import ctypes
    import mmap

    import torch

    count, page = tensor.untyped_storage().nbytes() // tensor.element_size(), mmap.PAGESIZE
    size = -(-count * tensor.element_size() // alignment) * alignment
    if not size:
        return tensor
    room = -(-size // page) * page
    memory = mmap.mmap(-1, room + 2 * page, flags=mmap.MAP_PRIVATE)
    copy = torch.frombuffer(memory, dtype=tensor.dtype, count=count, offset=page + (room - size) * at_end)
    edge = ctypes.c_void_p(copy.data_ptr() + (size if at_end else -page))
    if closed and ctypes.CDLL(None).mprotect(edge, ctypes.c_size_t(page), 0):
        raise OSError("the system refuses to protect a page")
    copy.copy_(tensor.detach().as_strided([count], [1], 0))
    return copy.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset()).detach()


@contextmanager
def with_margins() -> Iterator[dict[int, str]]:
    """New tensors and arrays get margins. Afterwards it gives the side that was hit, by each address."""
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode
    from torch.utils._pytree import tree_leaves

    blocks: dict[int, Any] = {}
    empty = np.empty

    def moved(data: Any) -> Any:
        """A copy of these bytes."""
        memory = empty(len(data) + 2 * CPU_MARGIN + ALIGNMENT, np.uint8)
        memory = memory[-memory.ctypes.data % ALIGNMENT :][: len(data) + 2 * CPU_MARGIN]
        memory[:], inside = CANARY, memory[CPU_MARGIN:-CPU_MARGIN]
        inside[:], blocks[inside.ctypes.data] = data, memory
        return inside

    def storages(values: Any) -> list[tuple[Any, Any]]:
        tensors = [one for one in tree_leaves(values) if type(one) is torch.Tensor and one.is_cpu]
        return [(one, one.untyped_storage()) for one in tensors if one.layout == torch.strided]

    class Moving(TorchDispatchMode):
        @classmethod
        def _should_skip_dynamo(cls) -> bool:
            return "torch._dynamo" in sys.modules  # importing it takes seconds

        @classmethod
        def ignore_compile_internals(cls) -> bool:
            return True

        def __torch_dispatch__(self, op: Any, types: Any, given: Any = (), named: Any = None) -> Any:
            if op.namespace != "aten":
                with self:  # the user's own op allocates its result itself
                    return op.redispatch(
                        torch._C.DispatchKeySet(torch._C.DispatchKey.CPU), *given, **(named or {})
                    )
            results = op(*given, **(named or {}))
            old = {storage.data_ptr() for _, storage in storages((given, named))}
            for tensor, storage in storages(results):
                is_new = storage.data_ptr() not in old and not any(
                    one.alias_info for one in op._schema.returns
                )
                if is_new and storage.nbytes() and len(blocks) < MOST_BLOCKS:
                    copy = torch.frombuffer(moved(empty(storage.nbytes(), np.uint8)), dtype=torch.uint8)
                    place = tensor.storage_offset(), tensor.shape, tensor.stride()
                    tensor.set_(copy.untyped_storage().copy_(storage), *place)
            return results

    def moving(make: Callable[..., Any]) -> Callable[..., Any]:
        def call(*given: Any, **named: Any) -> Any:
            array = make(*given, **named)
            is_plain = type(array) is np.ndarray and array.dtype.kind in "fiu" and array.flags.c_contiguous
            if not (is_plain and array.size and len(blocks) < MOST_BLOCKS):
                return array
            return moved(array.reshape(-1).view(np.uint8)).view(array.dtype).reshape(array.shape)

        return call

    hit: dict[int, str] = {}
    makers = {name: moving(getattr(np, name)) for name in ("empty", "zeros", "empty_like", "zeros_like")}
    with Moving(), patch.multiple(np, **makers):  # type: ignore[call-overload, no-untyped-call]
        yield hit
    for address, memory in blocks.items():
        for side, margin in (
            ("before the start", memory[:CPU_MARGIN]),
            ("past the end", memory[-CPU_MARGIN:]),
        ):
            if (margin != CANARY).any():
                hit[address] = side


def guarded(job: Job, run: Callable[..., Stages]) -> Stages:
    """The stages of an ordinary call, each after the same stage of the guarded calls has survived."""
    from sweep.devices.pytorch.eager import operands_of

    def moved(role: str, at_end: bool, closed: bool) -> Stages:
        operands, alignment = operands_of(job), ALIGNMENT if job.call == GUARDED_ALIGNED else 1
        for name in [role] if role else operands:
            operands[name].storage = beside_a_page(operands[name].storage, at_end, alignment, closed)
        return run(operands=operands)

    # An operand that ends at a page does not begin aligned. Try that alone first, to tell the two apart.
    with_open_pages, between_margins = moved("", at_end=True, closed=False), run(with_margins=True)
    sides = {"past the end": True, "before the start": False}
    passes = {
        f"an access {side} of {role}": moved(role, at_end, closed=True)
        for side, at_end in sides.items()
        for role in job.case.roles
    }
    for answers in run():
        with Suspicion(MISALIGNED):
            others = _next_if_it_works(with_open_pages)
        if any(
            isinstance(answers[name], Computed) > isinstance(others.get(name), Computed) for name in answers
        ):
            yield dict.fromkeys(job.case.tensors, NoResult(Status.UNSUPPORTED, MISALIGNED, MISALIGNED))
            return
        for meaning, stages in passes.items():
            with Suspicion(meaning):
                _next_if_it_works(stages)
        for name, other in _next_if_it_works(between_margins).items():
            if isinstance(other, Computed) and other.strayed and isinstance(own := answers[name], Computed):
                answers[name] = replace(own, strayed=other.strayed)
        yield answers


def _next_if_it_works(stages: Stages) -> dict[str, Answer]:
    """Correct code may refuse our unusual tensors, so an error is no finding."""
    with suppress(Exception):
        return next(stages)
    return {}
