"""JAX: `lax.conv_general_dilated`, with gradients from `jax.vjp`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from sweep.devices import host
from sweep.devices.base import Option, Unavailable
from sweep.devices.call import Array, Call
from sweep.devices.compilers import Shipped

TARGET = Option("target", ("cpu", "cuda", "rocm", "tpu"), "or another of JAX's platforms", names=True)


def convolve(call: Call, layout: str, x: Any, w: Any, b: Any = None) -> Any:
    """With `layout=nhwc`, x and the result have their channels last."""
    from jax import lax

    rank, ones = len(call.stride), (1,) * len(call.stride)
    strides, spread, pads = call.stride, ones, list(zip(call.before, call.after, strict=True))
    if call.transposed:
        # As `lax.conv_transpose` does it, which takes no groups.
        w = w.reshape(call.groups, -1, *w.shape[1:]).swapaxes(1, 2)
        w = lax.rev(w.reshape(-1, *w.shape[2:]), range(2, 2 + rank))
        axes = zip(w.shape[2:], call.dilation, pads, call.output_padding, strict=True)
        pads = [(d * (k - 1) - before, d * (k - 1) - after + more) for k, d, (before, after), more in axes]
        strides, spread = ones, strides
    space = "DHW"[-rank:]
    data = f"N{space}C" if layout == "nhwc" else f"NC{space}"
    y = lax.conv_general_dilated(
        x,
        w,
        strides,
        pads,
        spread,
        call.dilation,
        (data, f"OI{space}", data),
        call.groups,
        precision="highest",
    )
    return y if b is None else y + (b if layout == "nhwc" else b.reshape(-1, *ones))


def tensor_of(call: Call, forward: Callable[..., Any], operands: dict[str, Any]) -> Any:
    import jax

    gy = operands.pop("gy", None)
    if call.tensor == "output":
        return forward(**operands)
    name = {"grad_input": "x", "grad_weight": "w", "grad_bias": "b"}[call.tensor]
    _, pull_back = jax.vjp(lambda one: forward(**operands | {name: one}), operands[name])
    return pull_back(gy)[0]


def to_numpy(y: Any) -> Array:
    return np.asarray(y).view(np.uint16) if y.dtype.name == "bfloat16" else np.asarray(y)


def run_on_jax(calls: list[Call], target: str, layout: str) -> list[Array]:
    import jax

    jax.config.update("jax_platforms", target)
    kind, channels = jax.numpy.dtype(calls[0].dtype), -1 if layout == "nhwc" else 1

    def result(call: Call, operands: dict[str, Any]) -> Any:
        return tensor_of(call, partial(convolve, call, layout), operands)

    feed = [
        {
            n: (np.moveaxis(a, 1, channels) if n in ("x", "gy") else a).view(kind)
            for n, a in call.operands.items()
        }
        for call in calls
    ]
    results = jax.jit(lambda feed: list(map(result, calls, feed)))(feed)
    arrays = list(map(to_numpy, results))
    jax.clear_caches()
    return [
        np.moveaxis(y, channels, 1) if call.tensor in ("output", "grad_input") else y
        for call, y in zip(calls, arrays, strict=True)
    ]


class OnJax(Shipped):
    packages = {"jax": "jax", "jaxlib": "jaxlib"}
    environment = {
        "JAX_ENABLE_X64": "1",
        "JAX_ENABLE_COMPILATION_CACHE": "0",
        "JAX_DISABLE_JIT": "0",
        # Or the first lane would take most of a GPU's memory.
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }
    pack_size = 32

    def hardware(self) -> tuple[str, str]:
        import jax

        target = self.settings["target"]
        jax.config.update("jax_platforms", target)
        try:
            kind = jax.devices()[0].device_kind
        except (RuntimeError, AssertionError) as error:
            cure = "install JAX's plugin and the driver for it, or use target=cpu"
            raise Unavailable(f"JAX finds no {target} device ({error}); {cure}") from None
        return target, host.processor() if target == "cpu" else kind

    def limit(self, call: Call) -> str | None:
        lacks_float64 = self.settings["target"] == "tpu" and call.dtype == "float64"
        return "a TPU has no float64 arithmetic" if lacks_float64 else None


class Jax(OnJax):
    options = (TARGET, Option("layout", ("nchw", "nhwc"), "of the input and the output"))
    compute = run_on_jax
    case_features = frozenset({"padding_after", "negative_padding"})
