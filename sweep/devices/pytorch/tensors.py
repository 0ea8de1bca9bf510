"""Between arrays and torch tensors. Only device processes import this.

They meet in plain buffers: torch's own bridge fails where it was built for another release of NumPy.
"""

import ctypes

import numpy as np
import torch

from sweep.devices.pytorch.calling import GAP
from sweep.model.job import Array, Computed
from sweep.model.layouts import lay_out

# By NumPy's letter for each, as its name takes longer to make than a small tensor does.
_DTYPES = {"f": torch.float32, "d": torch.float64}
# ctypes.string_at stops at 2 GB.
_read_memory = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t)(
    ("PyBytes_FromStringAndSize", ctypes.pythonapi)
)
_compare_memory = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)(
    ("memcmp", ctypes.CDLL(None))
)


def as_tensor(values: Array) -> torch.Tensor:
    """A view of an array in C order."""
    dtype = _DTYPES[values.dtype.char]
    flat = torch.frombuffer(values, dtype=dtype) if values.size else torch.empty(0, dtype=dtype, device="cpu")
    return flat.view(values.shape)


def as_array(tensor: torch.Tensor, dtype: str) -> Array:
    values = np.empty(tensor.shape, dtype)
    as_tensor(values).copy_(tensor.detach().cpu())
    return values


class Operand:
    """A private copy of an operand, in a layout, that can tell whether it was written to."""

    def __init__(self, values: Array, dtype: str, layout_name: str) -> None:
        self._shape, self._layout = values.shape, lay_out(values.shape, layout_name)
        self.storage = torch.empty(self._layout.storage_size, dtype=getattr(torch, dtype), device="cpu")
        assert values.flags.c_contiguous
        if layout_name == "contiguous" and values.size and self.storage.dtype == _DTYPES[values.dtype.char]:
            self.pristine, self._address = values, values.ctypes.data
            ctypes.memmove(self.storage.data_ptr(), self._address, values.nbytes)
            return
        if layout_name == "expanded":
            self.storage.fill_(values.flat[0] if values.size else 0)
        else:
            if self._layout.storage_size > values.size:
                # So that a kernel which reads the gaps shows it.
                self.storage.fill_(torch.nan if self.storage.is_floating_point() else GAP)
            self.view().copy_(as_tensor(values))
        self.pristine = np.frombuffer(bytes_of(self.storage), np.uint8)
        self._address = self.pristine.ctypes.data

    def view(self) -> torch.Tensor:
        """The tensor, on the device that `storage` has been moved to."""
        return self.storage.as_strided(self._shape, self._layout.strides, self._layout.offset).detach()

    def changed(self) -> bool:
        now = self.storage.cpu()
        return bool(_compare_memory(now.data_ptr(), self._address, self.pristine.nbytes))


def bytes_of(dense: torch.Tensor) -> bytes:
    """The tensor must be contiguous and on the host."""
    return bytes(_read_memory(dense.data_ptr(), dense.numel() * dense.element_size()))


def computed(
    tensor: torch.Tensor, kernel: str | None = None, changed: tuple[str, ...] = (), strayed: str = ""
) -> Computed:
    values = as_array(tensor, "float64" if tensor.dtype == torch.float64 else "float32")
    return Computed(values, str(tensor.dtype).removeprefix("torch."), kernel, changed, strayed)
