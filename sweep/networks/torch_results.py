"""Running a torch module for its outputs and gradients. Only device processes import this."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import keystr, tree_flatten_with_path, tree_map_only

from sweep.devices.pytorch.tensors import as_array
from sweep.networks.subject import Tensors

_SAMPLE = 4096
# It is prime, so that the gains fall in with no axis.
_GAINS = 65_521
# An op that only picks or moves values must stay exact, as its backward may compare them.
_ROUNDS = re.compile(
    r"convolution(_backward)?|\w*mm|sum|mean|\w*_norm(_backward)?|\w*avg_pool\w*|(add|sub)_?"
)


def tensors_in(values: Any, name: str) -> dict[str, torch.Tensor]:
    """By their paths, such as output[0] or output['logits']."""
    leaves = tree_flatten_with_path(values)[0]
    return {name + keystr(path): one for path, one in leaves if isinstance(one, torch.Tensor)}


def converted(values: Any, device: Any = "cpu", dtype: torch.dtype | None = None) -> Any:
    """Copies of the tensors among them. Only floats change their dtype."""

    def convert(one: torch.Tensor) -> torch.Tensor:
        moved = one.detach().to(device, dtype if dtype and one.is_floating_point() else one.dtype, copy=True)
        return moved.requires_grad_(one.requires_grad)

    return tree_map_only(torch.Tensor, convert, values)


@contextmanager
def with_noise(module: torch.nn.Module, inputs: Any, noise: float, seed: int = 0) -> Iterator[None]:
    """Multiplies the weights, the inputs and each rounded result by random numbers near 1, in place."""
    random = torch.Generator().manual_seed(seed)
    # Drawing afresh for each op would take longer than the ops do.
    gains = 1 + noise * torch.randn(2 * _GAINS, generator=random).double()

    def disturb(values: Any) -> None:
        for one in tensors_in(values, "").values():
            if one.is_floating_point() and one.layout == torch.strided and 0 not in one.stride():
                start, count = int(torch.randint(_GAINS, (), generator=random)), one.numel()
                own = gains[start : start + min(count, _GAINS)].repeat(count // _GAINS + 1)
                one.detach().mul_(own[:count].view(one.shape))

    class Noisy(TorchDispatchMode):
        def __torch_dispatch__(self, op: Any, types: Any, given: Any = (), named: Any = None) -> Any:
            result = op(*given, **named or {})
            if _ROUNDS.fullmatch(op.overloadpacket.__name__):
                disturb(result)
            return result

    if noise:
        disturb([*module.parameters(), inputs])
    with Noisy() if noise else nullcontext():  # type: ignore[no-untyped-call]
        yield


def as_arrays(tensors: Mapping[str, torch.Tensor]) -> Tensors:
    def plain(one: torch.Tensor) -> Any:
        one = one.dequantize() if one.is_quantized else one.to_dense()
        return torch.view_as_real(one) if one.is_complex() else one

    wide = (torch.float64, torch.int32, torch.int64)
    return {
        name: as_array(plain(one), "float64" if one.dtype in wide else "float32")
        for name, one in tensors.items()
    }


def gradients_of(
    outputs: Mapping[str, torch.Tensor],
    upstream: Mapping[str, torch.Tensor],
    leaves: Mapping[str, torch.Tensor],
) -> dict[str, torch.Tensor]:
    """A leaf that the outputs do not depend on has none."""
    sources = [name for name in upstream if outputs[name].requires_grad]
    leaves = {name: one for name, one in leaves.items() if one.requires_grad}
    if not (sources and leaves):
        return {}
    given = [upstream[name].to(outputs[name]) for name in sources]
    found = torch.autograd.grad(
        [outputs[name] for name in sources], list(leaves.values()), given, allow_unused=True
    )
    return {f"gradient of {name}": one for name, one in zip(leaves, found, strict=True) if one is not None}


@contextmanager
def sampling_each_module(module: torch.nn.Module) -> Iterator[list[tuple[str, bool, torch.Tensor]]]:
    """For each call of an innermost module, in order: some values of what went in, and of what came out."""
    seen: list[tuple[str, bool, torch.Tensor]] = []

    def note(name: str, is_output: bool) -> Callable[..., None]:
        def hook(*given: Sequence[Any]) -> None:
            for one in list(tensors_in(given[-1], "").values())[:1]:
                flat = (one.dequantize() if one.is_quantized else one.detach().to_dense()).reshape(-1)
                seen.append((name, is_output, flat[:: 1 + len(flat) // _SAMPLE // 2 * 2].cpu().clone()))

        return hook

    handles = []
    for name, one in module.named_modules():
        if not next(one.children(), None) and not isinstance(one, torch.jit.ScriptModule):
            handles += [
                one.register_forward_pre_hook(note(name, False)),
                one.register_forward_hook(note(name, True)),
            ]
    try:
        yield seen
    finally:
        for handle in handles:
            handle.remove()
