"""`guard=on`: operands beside a page that cannot be touched, so that a stray read is a crash.

Only one page is closed at a time, which is how the crash can name the operand and the side.
"""

from collections.abc import Callable, Iterator
from typing import Any

from sweep.devices.base import Suspicion
from sweep.model.job import Answer, Job, NoResult

Stages = Iterator[dict[str, Answer]]

_MISALIGNED = "an access that needs an aligned operand, which guard=on cannot give"


def beside_a_page(tensor: Any, at_end: bool, closed: bool = True) -> Any:
    """A copy whose memory ends, or begins, at the edge of a page. Repro scripts hold a copy of this code."""
    import ctypes
    import mmap

    import torch

    count, page = tensor.untyped_storage().nbytes() // tensor.element_size(), mmap.PAGESIZE
    size = count * tensor.element_size()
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


def guarded(job: Job, run: Callable[..., Stages]) -> Stages:
    """The stages of an ordinary call, each after the same stage of the guarded calls has survived."""
    from sweep.devices.pytorch.eager import operands_of

    def moved(role: str, at_end: bool, closed: bool) -> Stages:
        operands = operands_of(job)
        for name in [role] if role else operands:
            operands[name].storage = beside_a_page(operands[name].storage, at_end, closed)
        return run(operands=operands)

    # An operand that ends at a page does not begin aligned. Try that alone first, to tell the two apart.
    passes = {_MISALIGNED: moved("", at_end=True, closed=False)}
    for at_end, side in ((True, "past the end"), (False, "before the start")):
        passes |= {f"an access {side} of {role}": moved(role, at_end, closed=True) for role in job.case.roles}
    for answers in run():
        for meaning, stages in passes.items():
            with Suspicion(meaning):
                others = next(stages)
            # A kernel that declines the moved operands has not been guarded.
            answers |= {name: one for name, one in others.items() if isinstance(one, NoResult)}
        yield answers
