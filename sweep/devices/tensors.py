"""Between arrays and torch tensors. Only device processes import this."""

import torch

from sweep.devices.layouts import lay_out
from sweep.model.job import Array, Computed


class Operand:
    """A private copy of an operand on a device, in a layout, that can tell whether it was written to."""

    def __init__(self, values: Array, dtype: str, layout_name: str, device: torch.device) -> None:
        layout = lay_out(values.shape, layout_name)
        source = torch.from_numpy(values)
        storage = torch.empty(layout.storage_size, dtype=getattr(torch, dtype), device="cpu")
        if layout_name == "expanded":
            storage.fill_(values.flat[0] if values.size else 0)
        else:
            if layout.storage_size > values.size:
                storage.fill_(torch.nan)  # so that a kernel which reads the gaps shows it
            storage.as_strided(values.shape, layout.strides, layout.offset).copy_(source)
        self._pristine = _bytes(storage)
        self._storage = storage.to(device)
        self.tensor = self._storage.as_strided(values.shape, layout.strides, layout.offset).detach()

    def changed(self) -> bool:
        return _bytes(self._storage.cpu()) != self._pristine


def _bytes(storage: torch.Tensor) -> bytes:
    return storage.view(torch.uint8).numpy().tobytes()


def computed(tensor: torch.Tensor, kernel: str | None = None, changed: tuple[str, ...] = ()) -> Computed:
    host = tensor.detach().cpu()
    carrier = torch.float64 if host.dtype == torch.float64 else torch.float32
    values = host.to(carrier).contiguous().numpy(force=True)
    return Computed(values, str(tensor.dtype).removeprefix("torch."), kernel, changed)
