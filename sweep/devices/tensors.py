"""Between arrays and torch tensors. Only device processes import this.

They meet in plain buffers: torch's own bridge fails where it was built for another release of NumPy.
"""

from collections.abc import Iterable
from math import prod

import numpy as np
import torch

from sweep.devices.layouts import lay_out
from sweep.model.case import Shape
from sweep.model.job import Array, Computed
from sweep.model.poison import POISON_BYTE


def as_tensor(values: Array) -> torch.Tensor:
    """A view of an array in C order."""
    dtype = getattr(torch, values.dtype.name)
    flat = torch.frombuffer(values, dtype=dtype) if values.size else torch.empty(0, dtype=dtype, device="cpu")
    return flat.view(values.shape)


def as_array(tensor: torch.Tensor, dtype: str) -> Array:
    values = np.empty(tuple(tensor.shape), dtype)
    as_tensor(values).copy_(tensor.detach().cpu())
    return values


class Operand:
    """A private copy of an operand on a device, in a layout, that can tell whether it was written to."""

    def __init__(self, values: Array, dtype: str, layout_name: str, device: torch.device) -> None:
        layout = lay_out(values.shape, layout_name)
        storage = torch.empty(layout.storage_size, dtype=getattr(torch, dtype), device="cpu")
        if layout_name == "expanded":
            storage.fill_(values.flat[0] if values.size else 0)
        else:
            if layout.storage_size > values.size:
                storage.fill_(torch.nan)  # so that a kernel which reads the gaps shows it
            storage.as_strided(values.shape, layout.strides, layout.offset).copy_(as_tensor(values))
        self._pristine = _bytes(storage)
        self._storage = storage.to(device)
        self.tensor = self._storage.as_strided(values.shape, layout.strides, layout.offset).detach()

    def changed(self) -> bool:
        return _bytes(self._storage.cpu()) != self._pristine


def _bytes(storage: torch.Tensor) -> bytes:
    return as_array(storage.view(torch.uint8), "uint8").tobytes()


def computed(tensor: torch.Tensor, kernel: str | None = None, changed: tuple[str, ...] = ()) -> Computed:
    values = as_array(tensor, "float64" if tensor.dtype == torch.float64 else "float32")
    return Computed(values, str(tensor.dtype).removeprefix("torch."), kernel, changed)


def poison_next_blocks(shapes: Iterable[Shape], like: torch.Tensor) -> None:
    """An accelerator's allocator hands out the blocks that it got back last, so give it poisoned ones."""
    if like.device.type not in ("cpu", "xla"):
        sizes = [prod(shape) * like.element_size() for shape in shapes]
        # Two of each, as a kernel may take one for a copy in another layout. All are held until the last.
        [torch.full((size,), POISON_BYTE, dtype=torch.uint8, device=like.device) for size in 2 * sizes]
