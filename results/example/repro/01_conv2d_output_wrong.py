# cpu: output of conv2d: wrong
# Exits with 0 once the bug is fixed.
import sys

import numpy as np
import torch

torch.set_num_threads(2)
device = 'cpu'

from typing import Any


GAP = 77


def place(values: Any, device: Any, dtype: Any, strides: Any = None, offset: int = 0, size: int = 0) -> Any:
    import torch

    # Through lists, since torch's own bridge fails where it was built for another release of NumPy.
    tensor = torch.tensor(values.tolist(), dtype=torch.float64).to(dtype).reshape(values.shape)
    if not strides:
        return tensor.to(device)
    memory = torch.full([size], torch.nan if dtype.is_floating_point else GAP, dtype=dtype)
    memory[torch.arange(size).as_strided(values.shape, strides, offset)] = tensor
    return memory.to(device).as_strided(values.shape, strides, offset).detach()


def as_array(tensor: Any) -> Any:
    return np.array(tensor.detach().cpu().tolist(), float).reshape(tensor.shape)


if sys.platform == "linux":  # have glibc fill fresh memory with NaN
    import ctypes
    ctypes.CDLL(None).mallopt(-6, 256)

# conv2d batch=2 size=2x3 kernel=1x2 stride=1x2 input_layout=channels_last
rng = np.random.RandomState(0)
x = rng.choice([-4.0, -3.0, -2.0, -1.0, 1.0, 2.0, 3.0, 4.0], (2, 1, 2, 3))
w = rng.choice([-4.0, -3.0, -2.0, -1.0, 1.0, 2.0, 3.0, 4.0], (1, 1, 1, 2))
gy = rng.choice([-4.0, -3.0, -2.0, -1.0, 1.0, 2.0, 3.0, 4.0], (2, 1, 2, 1))


def run_case():
    x_ = place(x, device, torch.float32, (6, 1, 3, 1), 0, 12)
    w_ = place(w, device, torch.float32)
    gy_ = place(gy, device, torch.float32)
    leaves = [one.requires_grad_() for one in [x_, w_]]
    result = torch.nn.functional.conv2d(x_, w_, None, stride=(1, 2), padding=(0, 0), dilation=(1, 1), groups=1)
    given = {"input": (x_, x), "weight": (w_, w), "grad_output": (gy_, gy)}
    changed = [n for n, (a, b) in given.items() if not np.array_equal(as_array(a), b, True)]
    return as_array(result), str(result.dtype).removeprefix("torch."), changed


# The reference: plain loops in float64.
expected = np.zeros((2, 1, 2, 1))
for group in range(1):
    c = slice(group * 1, (group + 1) * 1)
    k = slice(group * 1, (group + 1) * 1)
    for window in np.ndindex(2, 1):
        for tap in np.ndindex(1, 2):
            at = np.multiply(window, (1, 2)) - (0, 0)
            at += np.multiply(tap, (1, 1))
            if (at >= 0).all() and (at < (2, 3)).all():
                terms = np.einsum("nc,kc->nk", x[(slice(None), c, *at)], w[(k, slice(None), *tap)])
                expected[(slice(None), k, *window)] += terms

actual, dtype, changed = run_case()
if (actual.shape, dtype) != (expected.shape, "float32"):
    sys.exit(f"BUG: expected float32 {expected.shape}, actual {dtype} {actual.shape}")
wrong = ~(np.abs(actual - expected) <= 0.000274)
print("expected", expected, "actual", actual, sep="\n")
if changed:
    sys.exit(f"BUG: the call changed its operands: {changed}")
if wrong.any():
    sys.exit(f"BUG: {wrong.sum()} of {wrong.size} elements are wrong")
