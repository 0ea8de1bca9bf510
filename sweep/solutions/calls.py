"""Calling a module for its results. Repro scripts hold copies of this code."""

from contextlib import suppress
from typing import Any


def built(make: Any, arguments: Any, seed: int) -> Any:
    """A reference and its solution draw the same weights, as long as they draw them in the same order."""
    import random

    import numpy as np
    import torch

    def after_seeding(function: Any, *given: Any) -> Any:
        for set_seed in (torch.manual_seed, random.seed, np.random.seed):
            set_seed(seed)
        return function(*given)

    return after_seeding(make, *after_seeding(arguments))


def outputs_in(result: Any) -> dict[str, Any]:
    """By their paths, such as output[0]."""
    import torch
    from torch.utils._pytree import keystr, tree_flatten_with_path

    return {
        f"output{keystr(path)}": one
        for path, one in tree_flatten_with_path(result)[0]
        if torch.is_tensor(one)
    }


def called(module: Any, inputs: list[Any], call: str) -> dict[str, Any]:
    import torch

    def each(change: Any) -> list[Any]:
        return [
            change(one) if torch.is_tensor(one) and one.is_floating_point() and one.ndim else one
            for one in inputs
        ]

    with torch.no_grad():
        others = each(lambda one: 0.5 * one.flip(-1) + 0.25)
        if call == "updated_input":
            module(*others)
            inputs = [new if new is one else new.copy_(one) for new, one in zip(others, inputs, strict=True)]
        if call == "resized":
            with suppress(Exception):
                module(*each(lambda one: torch.cat([one.flip(-1), one])))
        result = module(*inputs)
        if call == "kept":
            module(*others)
    return outputs_in(result)


def gradients(module: Any, inputs: list[Any]) -> dict[str, Any]:
    """Of each input and parameter that autograd reaches, for an upstream gradient that every dtype holds."""
    import torch

    floats = {n: one for n, one in enumerate(inputs) if torch.is_tensor(one) and one.is_floating_point()}
    leaves = {f"input {n}": one.detach().requires_grad_() for n, one in floats.items()}
    # Copies, which a module may change in place.
    given = [leaves[f"input {n}"].clone() if n in floats else one for n, one in enumerate(inputs)]
    leaves |= {name: one for name, one in module.named_parameters() if one.requires_grad}
    with torch.enable_grad():
        outputs = [one for one in outputs_in(module(*given)).values() if one.requires_grad]
    random = torch.Generator().manual_seed(1)
    upstream = [(torch.randint(1, 256, one.shape, generator=random) / 128 - 0.75).to(one) for one in outputs]
    found = (
        torch.autograd.grad(outputs, list(leaves.values()), upstream, allow_unused=True) if outputs else []
    )
    return {f"gradient of {name}": one for name, one in zip(leaves, found, strict=False) if one is not None}
