"""torchax: PyTorch's ops lowered to JAX, with gradients from `jax.vjp`, as its autograd has none for them."""

from collections.abc import Sequence
from typing import Any

from sweep.devices.call import Array, Call, op_of
from sweep.devices.compilers.jax import TARGET, OnJax, run_jitted, tensor_of
from sweep.devices.isa import ISA
from sweep.devices.pytorch.deployed import TORCH_PADS, TORCH_STEPS, as_deployed
from sweep.devices.pytorch.gpu import without_starting_cuda
from sweep.model.keys import GRAPH_FEATURES
from sweep.model.steps import features_of_steps


def run_on_torchax(calls: list[Call], target: str, twins: Sequence[Call] = ()) -> list[Array]:
    import jax
    import torch
    import torchax
    from torchax.interop import jax_view

    jax.config.update("jax_platforms", target)
    jax.config.update("jax_default_matmul_precision", "highest")

    def convolve(call: Call, x: Any, w: Any, b: Any = None, **more: Any) -> Any:
        function = as_deployed(getattr(torch.nn.functional, op_of(call)))
        named = {"output_padding": call.output_padding} if call.transposed else {}
        named |= {"stride": call.stride, "dilation": call.dilation, "padding": call.before}
        return function(
            x,
            w,
            b,
            groups=call.groups,
            padding_after=call.after,
            pre=call.pre,
            post=call.post,
            **named | more,
        )

    def result(call: Call, operands: dict[str, Any]) -> Any:
        return tensor_of(call, jax_view(lambda **given: convolve(call, **given)), operands)

    kind = jax.numpy.dtype(calls[0].dtype)
    feed = [{name: array.view(kind) for name, array in call.operands.items()} for call in (*calls, *twins)]
    with torchax.default_env():
        return run_jitted(result, calls, feed)


class Torchax(OnJax):
    options = (TARGET, ISA)
    packages = {**OnJax.packages, "torch": "torch", "torchax": "torchax"}
    # It would report how long the TPU's runtime has been up.
    environment = {**OnJax.environment, "ENABLE_RUNTIME_UPTIME_TELEMETRY": "0"}
    compute = run_on_torchax
    case_features = GRAPH_FEATURES | features_of_steps([*TORCH_PADS, *TORCH_STEPS])

    def load(self) -> None:
        with without_starting_cuda():
            super().load()
