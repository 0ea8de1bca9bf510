"""JAX: `lax.conv_general_dilated`, with gradients from `jax.vjp`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from sweep.devices import host
from sweep.devices.base import Absent, Option
from sweep.devices.call import Array, Call, dtype_of, middle_of
from sweep.devices.compilers import Shipped
from sweep.devices.isa import ISA
from sweep.model.keys import GRAPH_FEATURES
from sweep.model.steps import BATCHNORM_EPSILON, features_of_steps

TARGET = Option("target", ("cpu", "cuda", "rocm", "tpu"), "or another of JAX's platforms", names=True)
# Each gets jax, the result so far, and the further operands in shapes that broadcast to it.
JAX_STEPS: dict[str, Callable[[Any, Any, Any], Any]] = {
    "batchnorm": lambda jax, y, more: (
        (y - more["mean"]) * (more["gamma"] * jax.lax.rsqrt(more["variance"] + BATCHNORM_EPSILON))
        + more["beta"]
    ),
    "add": lambda jax, y, more: y + more["addend"],
    "relu": lambda jax, y, more: jax.nn.relu(y),
    "relu6": lambda jax, y, more: jax.nn.relu6(y),
    "leaky_relu": lambda jax, y, more: jax.nn.leaky_relu(y),
    "sigmoid": lambda jax, y, more: jax.nn.sigmoid(y),
    "silu": lambda jax, y, more: jax.nn.silu(y),
    "gelu": lambda jax, y, more: jax.nn.gelu(y, approximate=False),
    "hardswish": lambda jax, y, more: jax.nn.hard_swish(y),
}
# Each gets jax, the input, and the widths on the two sides of each axis.
JAX_PADS: dict[str, Callable[[Any, Any, Any], Any]] = {
    "pad": lambda jax, x, widths: jax.lax.pad(x, np.zeros((), x.dtype), [(*both, 0) for both in widths]),
    "reflect": lambda jax, x, widths: jax.numpy.pad(x, widths, "reflect"),
    "replicate": lambda jax, x, widths: jax.numpy.pad(x, widths, "edge"),
    "circular": lambda jax, x, widths: jax.numpy.pad(x, widths, "wrap"),
}


def forward(call: Call, layout: str, x: Any, w: Any, b: Any = None, **more: Any) -> Any:
    """With `layout=nhwc`, x, the addend and the result have their channels last."""
    import jax

    def by_channel(values: Any) -> Any:
        return values if layout == "nhwc" else values.reshape(-1, *[1] * len(call.stride))

    x = jax.numpy.maximum(x, call.zero_point) if call.pre == "relu" else x
    if call.is_quantized:
        # Its integer convolution takes two operands of one type, and has no zero point.
        offset = middle_of(call.dtype)
        x = (x.astype("int16") - offset).astype("int8")
        y = convolve(call, layout, x, w) - (call.zero_point - offset) * convolve(
            call, layout, jax.numpy.ones_like(x), w
        )
    else:
        y = convolve(call, layout, x, w)
    y = y if b is None else y + by_channel(b)
    if call.is_quantized:
        y, zero = y * by_channel(more["sx"] * more["sw"]), more["zy"].astype("float32")
        if "addend" in more:
            of_addend = more.get("za", zero).astype("float32"), more.get("sa", more["sy"])
            more["addend"] = (more["addend"] - of_addend[0]) * of_addend[1]
    given = {name: by_channel(one) if one.ndim == 1 else one for name, one in more.items()}
    for name in call.post:
        y = JAX_STEPS[name](jax, y, given)
    if call.is_quantized:
        limits = np.iinfo(call.dtype)
        y = jax.numpy.clip(jax.numpy.round(y / more["sy"]) + zero, limits.min, limits.max).astype(call.dtype)
    return y


def convolve(call: Call, layout: str, x: Any, w: Any) -> Any:
    import jax
    from jax import lax

    rank, ones = len(call.stride), (1,) * len(call.stride)
    strides, spread = call.stride, ones
    pads: Any = list(zip(call.before, call.after, strict=True))
    if call.transposed:
        # As `lax.conv_transpose` does it, which takes no groups.
        w = w.reshape(call.groups, -1, *w.shape[1:]).swapaxes(1, 2)
        w = lax.rev(w.reshape(-1, *w.shape[2:]), range(2, 2 + rank))
        axes = zip(w.shape[2:], call.dilation, pads, call.output_padding, strict=True)
        pads = [(d * (k - 1) - before, d * (k - 1) - after + more) for k, d, (before, after), more in axes]
        strides, spread = ones, strides
    elif call.auto_pad:
        pads = call.auto_pad.upper().removesuffix("_UPPER")
    elif call.pre in JAX_PADS:
        widths = [(0, 0), *pads, (0, 0)] if layout == "nhwc" else [(0, 0), (0, 0), *pads]
        x, pads = JAX_PADS[call.pre](jax, x, widths), "VALID"
    space = "DHW"[-rank:]
    data = f"N{space}C" if layout == "nhwc" else f"NC{space}"
    return lax.conv_general_dilated(
        x,
        w,
        strides,
        pads,
        spread,
        call.dilation,
        (data, f"OI{space}", data),
        call.groups,
        precision="highest",
        preferred_element_type="int32" if call.is_quantized else None,
    )


def tensor_of(call: Call, function: Callable[..., Any], operands: dict[str, Any]) -> Any:
    import jax

    gy = operands.pop("gy", None)
    if call.tensor == "output":
        return function(**operands)
    name = {"grad_input": "x", "grad_weight": "w", "grad_bias": "b"}[call.tensor]
    _, pull_back = jax.vjp(lambda one: function(**operands | {name: one}), operands[name])
    return pull_back(gy)[0]


def to_numpy(y: Any) -> Array:
    return np.asarray(y).view(np.uint16) if y.dtype.name == "bfloat16" else np.asarray(y)


def run_jitted(result: Callable[..., Any], calls: list[Call], feed: list[Any]) -> list[Array]:
    """`feed` has the operands of each call, and may go on with those of their twins."""
    import jax

    compiled = jax.jit(lambda some: list(map(result, calls, some)))
    rounds = [feed[start : start + len(calls)] for start in range(0, len(feed), len(calls))]
    arrays = [to_numpy(y) for some in rounds for y in compiled(some)]
    jax.clear_caches()
    return arrays


def run_on_jax(calls: list[Call], target: str, layout: str, twins: Sequence[Call] = ()) -> list[Array]:
    import jax

    jax.config.update("jax_platforms", target)
    channels = -1 if layout == "nhwc" else 1

    def result(call: Call, operands: dict[str, Any]) -> Any:
        return tensor_of(call, partial(forward, call, layout), operands)

    feed = [
        {
            n: (np.moveaxis(a, 1, channels) if n in ("x", "gy", "addend") else a).view(
                jax.numpy.dtype(dtype_of(a))
            )
            for n, a in call.operands.items()
        }
        for call in (*calls, *twins)
    ]
    arrays = run_jitted(result, calls, feed)
    return [
        np.moveaxis(y, channels, 1) if call.tensor in ("output", "grad_input") else y
        for call, y in zip((*calls, *twins), arrays, strict=True)
    ]


class OnJax(Shipped):
    isa_library = "xla"
    packages = {"jax": "jax", "jaxlib": "jaxlib"}
    environment = {
        "JAX_ENABLE_X64": "1",
        "JAX_ENABLE_COMPILATION_CACHE": "0",
        "JAX_DISABLE_JIT": "0",
        # Or the first lane would take most of a GPU's memory.
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }
    pack_size = 32
    takes_twins = True

    def hardware(self) -> tuple[str, str]:
        import jax

        target = self.settings["target"]
        jax.config.update("jax_platforms", target)
        try:
            kind = jax.devices()[0].device_kind
        except (RuntimeError, AssertionError) as error:
            cure = "install JAX's plugin and the driver for it, or use target=cpu"
            raise Absent(f"JAX finds no {target} device ({error}); {cure}") from None
        return target, host.processor() if target == "cpu" else kind

    def limit(self, call: Call) -> str | None:
        lacks_float64 = self.settings["target"] == "tpu" and call.dtype == "float64"
        return "a TPU has no float64 arithmetic" if lacks_float64 else None


class Jax(OnJax):
    options = (TARGET, Option("layout", ("nchw", "nhwc"), "of the input and the output"), ISA)
    compute = run_on_jax
    case_features = (
        GRAPH_FEATURES
        | features_of_steps([*JAX_PADS, *JAX_STEPS])
        | {"negative_padding", "quantized", "own_addend"}
    )
