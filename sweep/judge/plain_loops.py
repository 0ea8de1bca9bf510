"""A convolution straight from its definition. Repro scripts copy it, and a test holds the reference to it."""

from typing import Any

import numpy as np


def by_plain_loops(
    tensor: str,
    x: Any,
    w: Any,
    gy: Any,
    transposed: bool,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    border: Any = None,
) -> Any:
    """One result in float64, without the bias. For the output, `gy` gives only the shape."""
    result = np.zeros({"output": gy, "grad_input": x, "grad_weight": w}[tensor].shape)
    # Windows slide over the wide tensor, and the narrow one has an element for each.
    wide, narrow = (gy.shape[2:], x.shape[2:]) if transposed else (x.shape[2:], gy.shape[2:])
    for group in range(groups):
        channels = slice(group * w.shape[1], (group + 1) * w.shape[1])
        filters = slice(group * len(w) // groups, (group + 1) * len(w) // groups)
        for window in np.ndindex(narrow):
            for tap in np.ndindex(w.shape[2:]):
                at = np.multiply(window, stride) + np.multiply(tap, dilation) - padding
                at = border(at, np.array(wide)) if border else at
                if (at < 0).any() or (at >= wide).any():
                    continue
                in_wide, in_narrow = (slice(None), channels, *at), (slice(None), filters, *window)
                in_x, in_y = (in_narrow, in_wide) if transposed else (in_wide, in_narrow)
                in_w, axes = (filters, slice(None), *tap), "io" if transposed else "oi"
                if tensor == "output":
                    result[in_y] += np.einsum(f"ni,{axes}->no", x[in_x], w[in_w])
                elif tensor == "grad_input":
                    result[in_x] += np.einsum(f"no,{axes}->ni", gy[in_y], w[in_w])
                else:
                    result[in_w] += np.einsum(f"ni,no->{axes}", x[in_x], gy[in_y])
    return result
