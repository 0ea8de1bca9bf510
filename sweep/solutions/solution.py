"""The solution's side of a check. Only workers import this."""

import io
import warnings
from typing import Any

import torch

from sweep.cases.importers.live_model import capturing
from sweep.devices.pytorch.fresh_memory import fresh_memory, stray_write
from sweep.devices.pytorch.tensors import computed
from sweep.model.errors import BadInput
from sweep.networks.torch_results import converted
from sweep.solutions.calls import called, gradients
from sweep.solutions.messages import Attempt, Setting, weights_of
from sweep.solutions.sources import Pair
from sweep.solutions.variations import GUARDED, Variation


def _ready(pair: Pair, setting: Setting, seed: int, stored: bytes, device: Any) -> tuple[Any, list[Any]]:
    module = pair.solution(seed)
    if not isinstance(module, torch.nn.Module):
        raise BadInput(f"{pair.name}: the solution is a {type(module).__name__}; make it a torch.nn.Module")
    inputs = torch.load(io.BytesIO(stored), weights_only=False)
    return setting.prepared(module, device.device), converted(inputs, device.device)


def outputs(pair: Pair, setting: Setting, variation: Variation, stored: bytes, device: Any) -> Attempt:
    module, inputs = _ready(pair, setting, variation.seed, stored, device)
    tensors = {f"input {n}": one for n, one in enumerate(inputs) if torch.is_tensor(one)}
    before, weights = converted(tensors), weights_of(module)
    with fresh_memory([], next(iter(tensors.values())), variation.call == GUARDED) as margins:
        results = called(module, inputs, variation.call)
    changed = [name for name, one in tensors.items() if not torch.equal(one.cpu(), before[name])]
    changed += [name for name, one in weights_of(module).items() if weights.get(name, one) != one]
    found = {
        name: computed(one, None, tuple(changed), stray_write(margins, results))
        for name, one in results.items()
    }
    return Attempt(found, weights)


def its_gradients(pair: Pair, setting: Setting, variation: Variation, stored: bytes, device: Any) -> Attempt:
    module, inputs = _ready(pair, setting, variation.seed, stored, device)
    with warnings.catch_warnings():
        # PyTorch lets a custom op with no backward through with a warning, and makes its gradient up.
        warnings.filterwarnings("error", ".*autograd kernel was not registered")
        found = gradients(module, inputs)
    return Attempt({name: computed(one) for name, one in found.items()}, weights_of(module))


def uses_torch_convolution(pair: Pair, setting: Setting, stored: bytes, device: Any) -> bool:
    module, inputs = _ready(pair, setting, 0, stored, device)
    with capturing(None) as lines:
        called(module, inputs, "")
    return bool(lines.imported["problems"])
