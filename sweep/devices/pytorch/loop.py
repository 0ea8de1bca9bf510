"""Calls as a training loop makes them. Repro scripts hold copies of this code.

Each gets a function of the input, weight and bias, those three tensors, and the upstream gradient. It returns
the output and the gradients that one plain call would give.
"""

from collections.abc import Callable
from typing import Any

Convolve = Callable[..., Any]


def leaves_of(operands: list[Any]) -> list[Any]:
    return [one for one in operands if one is not None and one.requires_grad]


def gradients_of(output: Any, operands: list[Any], upstream: Any, **how: bool) -> list[Any]:
    import torch

    leaves = leaves_of(operands)
    return list(torch.autograd.grad(output, leaves, upstream, allow_unused=True, **how)) if leaves else []


def plain_call(convolve: Convolve, operands: list[Any], upstream: Any) -> list[Any]:
    output = convolve(*operands)
    return [output, *gradients_of(output, operands, upstream)]


def other_values(tensor: Any) -> Any:
    """A tensor of the same shape and layout."""
    if tensor is None:
        return None
    return tensor.detach().clone().copy_(tensor.detach().flip(-1) * 0.5).requires_grad_(tensor.requires_grad)


def no_grad(convolve: Convolve, operands: list[Any], upstream: Any) -> list[Any]:
    import torch

    with torch.no_grad():
        return [convolve(*operands)]


def inference_mode(convolve: Convolve, operands: list[Any], upstream: Any) -> list[Any]:
    import torch

    with torch.inference_mode():
        return [convolve(*operands)]


def updated_in_place(tensor: Any, convolve: Convolve, operands: list[Any], upstream: Any) -> list[Any]:
    import torch

    with torch.no_grad():
        final = tensor.clone()
        tensor.copy_(other_values(tensor))
    plain_call(convolve, operands, upstream)
    with torch.no_grad():
        tensor.copy_(final)
    return plain_call(convolve, operands, upstream)


def updated_input(convolve: Convolve, operands: list[Any], upstream: Any) -> list[Any]:
    return updated_in_place(operands[0], convolve, operands, upstream)


def updated_weight(convolve: Convolve, operands: list[Any], upstream: Any) -> list[Any]:
    return updated_in_place(operands[1], convolve, operands, upstream)


def updated_bias(convolve: Convolve, operands: list[Any], upstream: Any) -> list[Any]:
    return updated_in_place(operands[2], convolve, operands, upstream)


def kept(convolve: Convolve, operands: list[Any], upstream: Any) -> list[Any]:
    """Two layers of one shape both run forward before either runs backward."""
    others = [other_values(one) for one in operands]
    output, later_output = convolve(*operands), convolve(*others)
    gradients = gradients_of(output, operands, upstream)
    gradients_of(later_output, others, other_values(upstream))
    return [output, *gradients]


def backward_twice(convolve: Convolve, operands: list[Any], upstream: Any) -> list[Any]:
    output = convolve(*operands)
    try:
        gradients_of(output, operands, -upstream, retain_graph=True)
        return [output, *gradients_of(output, operands, upstream)]
    except Exception:  # a kernel may refuse this
        return plain_call(convolve, operands, upstream)


def accumulated(convolve: Convolve, operands: list[Any], upstream: Any) -> list[Any]:
    """The two parts add up to the upstream gradient, and scaling by them rounds nothing."""
    for part in (-1, 2):
        output = convolve(*operands)
        output.backward(part * upstream)
    return [output, *(one.grad for one in leaves_of(operands))]


def with_backward(forward: Convolve, backward: Callable[..., Any]) -> Convolve:
    """Joins the two as a user's autograd.Function would. `backward` takes the upstream gradient first."""
    import torch

    # Neither function expects tensors that require gradients, and a cache may go by a tensor's identity.
    detached: dict[Any, Any] = {None: None}

    class Attached(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, output: Any, *operands: Any) -> Any:
            context.operands = [detached[one] for one in operands]
            return output.view_as(output)

        @staticmethod
        def backward(context: Any, upstream: Any) -> Any:
            pairs = zip(backward(upstream, *context.operands), context.needs_input_grad[1:], strict=True)
            return None, *(gradient if is_wanted else None for gradient, is_wanted in pairs)

    def convolve(*operands: Any) -> Any:
        detached.update({one: one.detach() for one in operands if one not in detached})
        attach: Convolve = Attached.apply
        return attach(forward(*(detached[one] for one in operands)).detach(), *operands)

    return convolve


LOOPS = {
    one.__name__: one
    for one in (
        *(no_grad, inference_mode, updated_input, updated_weight, updated_bias),
        *(kept, backward_twice, accumulated),
    )
}
