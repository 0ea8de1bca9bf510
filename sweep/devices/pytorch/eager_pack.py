"""Many jobs run in turn, with one copy to the device and one back. Only device processes import this.

Each copy makes the host wait for the device, which takes longer than a small convolution does.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from sweep.devices.base import Reply
from sweep.devices.pytorch import eager
from sweep.devices.pytorch.tensors import Operand, bytes_of
from sweep.model.job import Job


@dataclass(frozen=True)
class _Copy:
    """A tensor as it was at one moment, by its place among those that go back to the host."""

    place: int
    dtype: torch.dtype
    shape: torch.Size


class _Parcel:
    def __init__(self) -> None:
        self._pieces: list[torch.Tensor] = []

    def add(self, tensor: torch.Tensor) -> _Copy:
        dense = tensor.detach().reshape(-1).clone(memory_format=torch.contiguous_format)
        self._pieces.append(dense.view(torch.uint8))
        return _Copy(len(self._pieces) - 1, tensor.dtype, tensor.shape)

    def send(self, device: torch.device) -> None:
        sizes = [len(piece) for piece in self._pieces]
        self._pieces = list(torch.cat(self._pieces).to(device, copy=True).split(sizes))

    def take(self, copy: _Copy) -> torch.Tensor:
        """In memory of its own, aligned as any new tensor is."""
        piece = self._pieces[copy.place]
        if not len(piece):
            return torch.empty(copy.shape, dtype=copy.dtype, device=piece.device)
        return piece.clone().view(copy.dtype).view(copy.shape)


def run_pack(jobs: Mapping[int, Job], device: torch.device) -> Iterator[Reply]:
    operands = {index: eager.operands_of(job) for index, job in jobs.items()}
    _upload([operand for some in operands.values() for operand in some.values()], device)
    parcel, stages = _Parcel(), []
    for index, job in jobs.items():
        placed = eager.Placed(job, device, operands=operands[index])
        for names, results in placed.stages():
            kept = [parcel.add(one) if isinstance(one, torch.Tensor) else one for one in results]
            after = {role: parcel.add(operand.storage) for role, operand in placed.operands.items()}
            stages.append((index, placed.kernel, dict(zip(names, kept, strict=True)), after))
    parcel.send(torch.device("cpu"))

    def fetched(result: Any) -> Any:
        return parcel.take(result) if isinstance(result, _Copy) else result

    for index, kernel, named, after in stages:
        changed = tuple(
            role
            for role, copy in after.items()
            if bytes_of(parcel.take(copy)) != operands[index][role].pristine
        )
        yield index, {name: eager.answer(fetched(one), kernel, changed) for name, one in named.items()}


def _upload(operands: Sequence[Operand], device: torch.device) -> None:
    parcel = _Parcel()
    copies = [parcel.add(operand.storage) for operand in operands]
    parcel.send(device)
    for operand, copy in zip(operands, copies, strict=True):
        operand.storage = parcel.take(copy)
