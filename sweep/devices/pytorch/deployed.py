"""What models put around PyTorch's convolutions, and its quantized ones. Repro scripts copy this code."""

import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from sweep.devices.call import middle_of
from sweep.model.steps import BATCHNORM_EPSILON, needs_rounding_first

# Each gets torch.nn.functional, the result so far, and the further operands by role.
TORCH_STEPS: dict[str, Callable[[Any, Any, Any], Any]] = {
    "batchnorm": lambda nn, y, more: nn.batch_norm(
        y, more["mean"], more["variance"], more["gamma"], more["beta"], eps=BATCHNORM_EPSILON
    ),
    "add": lambda nn, y, more: y + more["addend"],
    "relu": lambda nn, y, more: nn.relu(y),
    "relu6": lambda nn, y, more: nn.relu6(y),
    "leaky_relu": lambda nn, y, more: nn.leaky_relu(y),
    "sigmoid": lambda nn, y, more: y.sigmoid(),
    "silu": lambda nn, y, more: nn.silu(y),
    "gelu": lambda nn, y, more: nn.gelu(y),
    "hardswish": lambda nn, y, more: nn.hardswish(y),
}
TORCH_PADS = {"pad": "constant", "reflect": "reflect", "replicate": "replicate", "circular": "circular"}
# The refusals of the quantized engines.
_NO_INTEGER_KERNEL = re.compile(
    "should be QUint8|Expected activation data type QUInt8|currently disabled for transposed conv"
    "|only supports zero output_padding|Unsupported conv config|is currently not implemented"
    "|currently doesn't support dilation|Quantized copy only works with contiguous"
)


def as_deployed(function: Callable[..., Any]) -> Callable[..., Any]:
    """A convolution that takes the keys and the operands of the features, and leaves them to other ops."""

    def call(x: Any, w: Any, b: Any, pre: str = "none", post: Sequence[str] = (), **named: Any) -> Any:
        more = {name: named.pop(name, None) for name in ("mean", "variance", "gamma", "beta", "addend")}
        return after(post, with_any_padding(function, x, w, b, pre, **named), **more)

    return call


def after(post: Sequence[str], y: Any, **more: Any) -> Any:
    from torch.nn import functional

    for name in post:
        y = TORCH_STEPS[name](functional, y, more)
    return y


def with_any_padding(
    function: Callable[..., Any],
    x: Any,
    w: Any,
    b: Any,
    pre: str,
    padding: Any,
    padding_after: Any = None,
    **named: Any,
) -> Any:
    """PyTorch's convolutions pad both sides alike. As models do, leave the rest to an op of its own."""
    from torch.nn.functional import pad, relu

    x = relu(x) if pre == "relu" else x
    if isinstance(padding, str):
        return function(x, w, b, padding=padding, **named)
    sides = list(zip(padding, padding_after or padding, strict=True))
    even = [0 if pre in TORCH_PADS else max(min(both), 0) for both in sides]
    rest = [side - n for both, n in zip(sides[::-1], even[::-1], strict=True) for side in both]
    if not any(rest):
        return function(x, w, b, padding=even, **named)
    if "output_padding" not in named:
        return function(pad(x, rest, TORCH_PADS.get(pre, "constant")), w, b, padding=even, **named)
    # A transposed op's padding crops its output. Where that grows instead, the new places need the bias.
    late = b is not None and min(rest) < 0
    y = pad(function(x, w, None if late else b, padding=even, **named), [-n for n in rest])
    return y + b.view(-1, *[1] * len(even)) if late else y


def own_quantization(named: dict[str, Any]) -> tuple[Any, ...]:
    """Takes an addend's scale and zero point out of the keywords, if it has its own."""
    if not named.pop("addend_quantization", None):
        return ()
    return named.pop("addend_scale").item(), named.pop("addend_zero_point").item()


def on_engine(engine: str) -> Callable[..., Any]:
    """A quantized convolution on stored values, through the ops that `torch.ao.nn.quantized` calls."""
    import torch

    warnings.filterwarnings("ignore", ".*quantized tensor.* deprecated")
    ops, as_quantized = torch.ops.quantized, torch._make_per_tensor_quantized_tensor

    def call(
        x: Any,
        w: Any,
        b: Any,
        zero_point: int,
        scales: str,
        pre: str = "none",
        post: Sequence[str] = (),
        **named: Any,
    ) -> Any:
        if engine != "default":
            torch.backends.quantized.engine = engine
        sx, sw, sy, zy = (
            named.pop(name) for name in ("input_scale", "weight_scale", "output_scale", "output_zero_point")
        )
        more = {name: named.pop(name, None) for name in ("mean", "variance", "gamma", "beta", "addend")}
        is_transposed, of_y = "output_padding" in named, (sy.item(), zy.item())
        of_addend = own_quantization(named) or of_y
        if scales == "tensor":
            weight = as_quantized(w, sw.item(), 0)
        elif is_transposed and named["groups"] > 1:
            raise NotImplementedError(
                "PyTorch cannot give each channel of a grouped transposed op its own scale"
            )
        else:
            weight = torch._make_per_channel_quantized_tensor(
                w, sw.double(), sw.long() * 0, int(is_transposed)
            )
        if is_transposed and b is not None and min(named["padding"] + (named.get("padding_after") or ())) < 0:
            raise NotImplementedError("PyTorch's quantized ops take no negative padding")
        if pre in ("replicate", "circular") or (pre == "reflect" and x.ndim == 5):
            raise NotImplementedError(f"PyTorch cannot pad this quantized tensor by {pre}")
        op = f"conv{'_transpose' if is_transposed else ''}{x.ndim - 2}d"
        takes_relu = tuple(post[:1]) == ("relu",) and not is_transposed
        of_sum = (of_y[0], middle_of(str(x.dtype))) if needs_rounding_first(post) else of_y

        def convolve(x: Any, w: Any, b: Any, **given: Any) -> Any:
            order = ("stride", "padding", "output_padding", "dilation", "groups")
            packed = getattr(ops, f"{op}_prepack")(w, b, *(given[key] for key in order if key in given))
            return getattr(ops, op + ("_relu" if takes_relu else ""))(x, packed, *of_sum)

        bias = None if b is None else (b.double() * sx * sw).float()
        try:
            y = with_any_padding(convolve, as_quantized(x, sx.item(), zero_point), weight, bias, pre, **named)
        except RuntimeError as error:
            if _NO_INTEGER_KERNEL.search(str(error)):
                raise NotImplementedError(str(error)) from error
            raise
        rest = tuple(post[takes_relu:])
        addend = None if more["addend"] is None else as_quantized(more["addend"], *of_addend)
        if rest in (("add",), ("add", "relu")):
            y = getattr(ops, "_".join(rest))(y, addend, *of_y)
        elif rest:
            more["addend"] = None if addend is None else addend.dequantize()
            y = torch.quantize_per_tensor(after(rest, y.dequantize(), **more), *of_y, y.dtype)
        return y.int_repr()

    return call
