"""The memory that a call takes: poisoned before on an accelerator, and checked after on CUDA and under guard.

Only device processes import this.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from math import prod
from typing import Any

import numpy as np
import torch

from sweep.devices.base import Reply
from sweep.devices.pytorch.allocator import MARGIN, NAME, Allocator, Margins, make_allocator
from sweep.devices.pytorch.guard import with_margins
from sweep.devices.pytorch.tensors import bytes_of
from sweep.model.job import POISON_BYTE
from sweep.model.kinds import Shape

# The allocator has to be there before CUDA starts, and a process can have only one.
prepare_allocator = cache(make_allocator)
_in_use: Allocator | None = None


def own_the_memory(device: torch.device) -> bool:
    """Returns whether the calls on this GPU now get our allocator."""
    global _in_use
    allocator = prepare_allocator()
    _in_use = allocator if allocator and allocator.works(device) else None
    return _in_use is not None


@contextmanager
def fresh_memory(
    shapes: Iterable[Shape], like: torch.Tensor, on_the_cpu_too: bool = False
) -> Iterator[Margins]:
    """The block holds one call, whose results have these shapes."""
    if on_the_cpu_too:
        with with_margins() as hit:
            yield Margins(hit=hit)
        return
    if _in_use and like.is_cuda:
        with _in_use.in_use() as margins:
            yield margins
        return
    if like.device.type not in ("cpu", "xla"):
        # An allocator tends to hand out the blocks that it got back last. A kernel may take one for a copy.
        sizes = 2 * [prod(shape) * like.element_size() for shape in shapes]
        [torch.full((size,), POISON_BYTE, dtype=torch.uint8, device=like.device) for size in sizes]
    yield Margins()


def stray_write(margins: Margins, results: Mapping[str, Any]) -> str:
    """Where the call wrote into a margin, in words, if it did."""
    if not (hit := margins.hit or _hit_on_the_device(margins)):
        return ""
    names = {one.untyped_storage().data_ptr(): name for name, one in results.items() if torch.is_tensor(one)}
    address, side = next(iter(hit.items()))
    return f"{side} of {names.get(address) or 'a block that it allocated'}"


def _hit_on_the_device(margins: Margins) -> dict[int, str]:
    if not margins.blocks:
        return {}
    found = np.frombuffer(b"".join(bytes_of(one.cpu()) for one in margins.copies), np.uint8)
    written = np.argwhere((found.reshape(-1, 2, MARGIN) != POISON_BYTE).any(axis=2))
    return {margins.blocks[n]: "past the end" if is_after else "before the start" for n, is_after in written}


def despite_the_allocator(
    replies: Callable[[], Iterator[Reply]], survives: Callable[[BaseException], bool]
) -> Iterator[Reply]:
    """A call that fails for want of PyTorch's own allocator gets that one.

    cuDNN's benchmark mode needs it only to plan, so ours is then tried again. A later reply replaces an
    earlier one.
    """
    global _in_use
    for is_first_try in (True, False):
        try:
            yield from replies()
            return
        except Exception as error:
            if not (_in_use and NAME in str(error) and survives(error)):
                raise
        if is_first_try:
            ours, _in_use = _in_use, None
            try:
                yield from replies()
            finally:
                _in_use = ours
