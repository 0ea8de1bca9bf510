"""Many jobs run in turn, with one copy to the device and one back. Only device processes import this.

Each copy makes the host wait for the device, which takes longer than a small convolution does. The price is
that the jobs' tensors lie side by side, where a stray write of one job can hit another's.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from sweep.devices.base import Reply
from sweep.devices.pytorch import eager
from sweep.devices.pytorch.fresh_memory import stray_write
from sweep.devices.pytorch.tensors import bytes_of
from sweep.model.job import POISON_BYTE, Job


@dataclass(eq=False)
class _Held:
    """A tensor on the device that belongs to a job, and that nothing may write to."""

    owner: int
    # The name of the operand or the result. A call's margins have none.
    role: str
    tensor: torch.Tensor
    # What it should hold, where the host knows. Else a twin on the device tells.
    known: bytes | None = None
    twin: torch.Tensor | None = None


@dataclass
class _Stage:
    """The forward or the backward call of a job."""

    index: int
    kernel: str | None
    results: dict[str, Any]
    # What it wrote to.
    changed: list[_Held]
    # Where it wrote into a margin, in words.
    strayed: str


def run_pack(jobs: Mapping[int, Job], device: torch.device) -> Iterator[Reply]:
    """If any tensor was written to, the pack runs again with a look at them all after each call."""
    stages, is_intact = _run(jobs, device, watchful=False)
    if not is_intact:
        stages, _ = _run(jobs, device, watchful=True)
        if not any(stage.changed or stage.strayed for stage in stages):
            raise RuntimeError("a call wrote to an operand or outside its own tensors, but only once")
    changed_so_far: dict[int, tuple[str, ...]] = dict.fromkeys(jobs, ())
    for stage in stages:
        own = [one.role for one in stage.changed if one.owner == stage.index]
        changed = changed_so_far[stage.index] = tuple(dict.fromkeys([*changed_so_far[stage.index], *own]))
        victim = next((jobs[one.owner].case.line for one in stage.changed if one.owner != stage.index), "")
        strayed = stage.strayed or (victim and f"to those of `{victim}`")
        answers = {
            name: eager.answer(one, stage.kernel, changed, strayed) for name, one in stage.results.items()
        }
        yield stage.index, answers


def _run(jobs: Mapping[int, Job], device: torch.device, watchful: bool) -> tuple[list[_Stage], bool]:
    """Both ways allocate alike on the device, so that a stray write finds the same target again."""
    operands = {index: eager.operands_of(job) for index, job in jobs.items()}
    listed = [(index, role, one) for index, some in operands.items() for role, one in some.items()]
    held = []
    for (index, role, operand), storage in zip(
        listed, _together([one.storage for *_, one in listed], device), strict=True
    ):
        operand.storage = storage
        held.append(_Held(index, role, storage, operand.pristine.tobytes()))

    stages: list[_Stage] = []
    for index, job in jobs.items():
        placed = eager.Placed(job, device, operands=operands[index])
        for names, results in placed.stages():
            named = dict(zip(names, results, strict=True))
            changed, strayed = (_restore(held), stray_write(placed.margins, named)) if watchful else ([], "")
            stages.append(stage := _Stage(index, placed.kernel, named, changed, strayed))
            if not watchful:
                held += [
                    _Held(index, "", one, bytes([POISON_BYTE]) * len(one)) for one in placed.margins.copies
                ]
            for name, result in stage.results.items():
                if isinstance(result, torch.Tensor):
                    stage.results[name] = one = _Held(index, name, _dense(result), twin=_dense(result))
                    one.known = bytes_of(one.tensor.cpu()) if watchful else None
                    held.append(one)
            # Backward could undo what forward did to an operand.
            if job.case.tensors[-1] not in names:
                for role, operand in placed.operands.items():
                    held.append(_Held(index, role, _dense(operand.storage), operand.pristine.tobytes()))

    twins = {one: one.twin for one in held if one.twin is not None}
    fetched = _together([*(one.tensor for one in held), *twins.values()], torch.device("cpu"))
    on_host = dict(zip(held, fetched, strict=False))
    wanted = {one: bytes_of(twin) for one, twin in zip(twins, fetched[len(held) :], strict=True)}
    for stage in stages:
        stage.results = {n: on_host[r] if isinstance(r, _Held) else r for n, r in stage.results.items()}
    return stages, all(bytes_of(on_host[one]) == wanted.get(one, one.known) for one in held)


def _restore(held: Sequence[_Held]) -> list[_Held]:
    """Undo all writes, so that they spoil no other call, and say which tensors they hit."""
    hit = []
    for one in held:
        for tensor in (one.tensor, one.twin):
            if tensor is not None and one.known and bytes_of(tensor.cpu()) != one.known:
                _as_bytes(tensor).copy_(torch.frombuffer(bytearray(one.known), dtype=torch.uint8))
                hit.append(one)
    return hit


def _dense(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().clone(memory_format=torch.contiguous_format)


def _as_bytes(dense: torch.Tensor) -> torch.Tensor:
    # A change of dtype needs a stride of 1, which a tensor of one element or none need not have.
    return dense.data.as_strided([dense.numel()], [1]).view(torch.uint8)


def _together(tensors: Sequence[torch.Tensor], device: torch.device) -> list[torch.Tensor]:
    """The tensors move in one copy. Each arrives in memory of its own, aligned as any new tensor is."""
    pieces = list(map(_as_bytes, tensors))
    arrived = torch.cat(pieces).to(device, copy=True).split([len(piece) for piece in pieces])
    return [
        piece.clone().view(one.dtype).view(one.shape)
        if len(piece)
        else one.new_empty(one.shape, device=device)
        for piece, one in zip(arrived, tensors, strict=True)
    ]
