"""An allocator for CUDA that poisons each block and gives it margins. Only device processes import this.

PyTorch's own hands out blocks side by side, and a freed one again within the same call. So during a call that
is being checked, ours takes its place, and asks it for a larger block each time.
"""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import torch

from sweep.model.job import POISON_BYTE

# A multiple of 512, which keeps PyTorch's alignment.
MARGIN = 1024
# PyTorch names it in each error about what only its own allocator can do, such as cuDNN's benchmark mode.
NAME = "CUDAPluggableAllocator"
# c10::cuda::CUDACachingAllocator::allocator. PyTorch's interface can set it only once, and only for good.
_CURRENT = "_ZN3c104cuda20CUDACachingAllocator9allocatorE"
_ALLOCATE = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p)
# A call that takes more than this gives its freed blocks back on the way.
_MOST_BLOCKS, _MOST_BYTES = 1024, 2**28


@dataclass
class Margins:
    """The margins of the blocks that one call took, as it left them."""

    # The address of each block.
    blocks: list[int] = field(default_factory=list)
    # They stay on the device, and hold the margin before and the one after each of those blocks.
    copies: list[torch.Tensor] = field(default_factory=list)
    # On the CPU, in the place of those two: the side of each block that was written to, by its address.
    hit: dict[int, str] = field(default_factory=dict)


class Allocator:
    """Make it before CUDA starts."""

    def __init__(self) -> None:
        self._current = ctypes.c_void_p.in_dll(ctypes.CDLL("libc10_cuda.so"), _CURRENT)
        self._theirs = self._current.value
        self._callback = _ALLOCATE(self._allocate)
        # PyTorch may free a block while an exception is under way, which a callback in Python would destroy.
        # So it gets a C function that does nothing, and `_is_freed` asks afterwards.
        take, free = (ctypes.cast(one, ctypes.c_void_p) for one in (self._callback, ctypes.CDLL(None).getpid))
        self._handle = torch._C._cuda_customAllocator(take.value or 0, free.value or 0)
        torch._C._cuda_changeCurrentAllocator(self._handle)
        self._ours, self._current.value = self._current.value, self._theirs
        # By the address that PyTorch got: each block that it may still use, and those of the present call.
        self._held: dict[int, torch.Tensor] = {}
        self._fresh: dict[int, torch.Tensor] = {}
        self._margins = Margins()
        self._taken_blocks = self._taken_bytes = 0
        self._error: RuntimeError | None = None
        self._to_list_again: int | None = None
        self._give_way_to_graphs()

    def _give_way_to_graphs(self) -> None:
        """A CUDA graph goes on using the blocks that it freed, and only PyTorch's allocator knows that."""
        begin = torch.cuda.CUDAGraph.capture_begin

        def capture_begin(*arguments: Any, **named: Any) -> None:
            if self._current.value == self._ours:
                self._current.value = self._theirs
            self._in_calls = self._theirs
            begin(*arguments, **named)

        self._in_calls = self._ours
        torch.cuda.CUDAGraph.capture_begin = capture_begin  # type: ignore[method-assign]

    def works(self, device: torch.device) -> bool:
        """A user's code may have put in another allocator, and some releases never tell of a freed block."""
        if self._current.value != self._theirs:
            return False
        with self.in_use() as margins:
            torch.empty(1, device=device)
        return len(margins.blocks) == 1 and not self._held

    @contextmanager
    def in_use(self) -> Iterator[Margins]:
        """The margins are filled in when the block ends."""
        self._margins, self._fresh, self._error = Margins(), {}, None
        try:
            with self._switched_to(self._in_calls):
                yield self._margins
        finally:
            if isinstance(self._error, torch.OutOfMemoryError):
                raise torch.OutOfMemoryError(f"CUDA out of memory, in sweep's {NAME}")
            if self._error:
                raise self._error
        self._save_margins()

    @contextmanager
    def _switched_to(self, allocator: int | None) -> Iterator[None]:
        before, self._current.value = self._current.value, allocator
        try:
            yield
        finally:
            self._current.value = before

    def _allocate(self, size: int, index: int, stream: object) -> int | None:
        """It cannot raise through C++, so it returns no address and leaves the error to `in_use`."""
        if self._to_list_again or not size:
            return self._to_list_again
        try:
            with self._switched_to(self._theirs):
                if self._taken_blocks > _MOST_BLOCKS or self._taken_bytes > _MOST_BYTES:
                    self._save_margins()
                block = torch.full(
                    [size + 2 * MARGIN], POISON_BYTE, dtype=torch.uint8, device=f"cuda:{index}"
                )
        except RuntimeError as error:
            self._error = self._error or error
            return None
        address = block.data_ptr() + MARGIN
        self._held[address] = self._fresh[address] = block
        self._taken_blocks, self._taken_bytes = self._taken_blocks + 1, self._taken_bytes + size
        return address

    def _save_margins(self) -> None:
        """Only then may the freed blocks go back to PyTorch's allocator."""
        if self._fresh:
            sides = [side for block in self._fresh.values() for side in (block[:MARGIN], block[-MARGIN:])]
            self._margins.copies.append(torch.cat([side.to(sides[0].device) for side in sides]))
            self._margins.blocks += self._fresh
        with self._switched_to(self._ours):
            for address in list(filter(self._is_freed, self._held)):
                del self._held[address]
                self._fresh.pop(address, None)
        self._taken_blocks = self._taken_bytes = 0

    def _is_freed(self, address: int) -> bool:
        """PyTorch lists the blocks that are in use, and refuses to take any other off that list."""
        try:
            torch._C._cuda_cudaCachingAllocator_raw_delete(address)
        except RuntimeError:
            return True
        self._to_list_again = address
        torch._C._cuda_cudaCachingAllocator_raw_alloc(1, 0)
        self._to_list_again = None
        return False


def make_allocator() -> Allocator | None:
    """There is none without CUDA, once it has started, or where the user has chosen how it allocates."""
    with suppress(OSError, ValueError, AttributeError, RuntimeError):
        if torch.cuda.get_allocator_backend() == "native" and not os.getenv("PYTORCH_NO_CUDA_MEMORY_CACHING"):
            return Allocator()
    return None
