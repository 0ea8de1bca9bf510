"""PyTorch on the CPU."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from sweep.devices.pytorch import script
from sweep.devices.pytorch.calling import FORWARD_ROLES
from sweep.devices.pytorch.device import ONEDNN, THREADS, TorchDevice
from sweep.model.case import Case
from sweep.model.job import Answer, Job


def with_any_padding(function: Callable[..., Any]) -> Callable[..., Any]:
    """PyTorch's convolutions pad both sides alike. As models do, leave the rest to an op of its own."""
    from torch.nn.functional import pad

    def call(x: Any, w: Any, b: Any, padding: Any, padding_after: Any = None, **named: Any) -> Any:
        sides = list(zip(padding, padding_after or padding, strict=True))
        even = [max(min(both), 0) for both in sides]
        rest = [side - n for both, n in zip(sides[::-1], even[::-1], strict=True) for side in both]
        if "output_padding" not in named:
            return function(pad(x, rest), w, b, padding=even, **named)
        # A transposed op's padding crops its output. Where that grows instead, the new places need the bias.
        late = b is not None and min(rest) < 0
        y = pad(function(x, w, None if late else b, padding=even, **named), [-n for n in rest])
        return y + b.view(-1, *[1] * len(even)) if late else y

    return call


class Cpu(TorchDevice):
    options = (ONEDNN, THREADS)
    case_features = frozenset({"padding_after", "negative_padding"})

    def run_job(self, job: Job) -> Iterator[dict[str, Answer]]:
        return self._run_with_padding(job) if job.case.features else super().run_job(job)

    def _run_with_padding(self, job: Job) -> Iterator[dict[str, Answer]]:
        from sweep.devices.pytorch import eager

        def convolution(*operands: Any, padding: list[int], **named: Any) -> Any:
            even = replace(job.case, padding=tuple(padding), padding_after=None)
            tensors = dict(zip(FORWARD_ROLES, operands, strict=True))
            placed.kernel = eager.selected_kernel(even, tensors)
            return eager.functional(even, tensors)

        placed = eager.Placed(job, self.device)
        for names, results in placed.stages(partial(eager.forward_by, with_any_padding(convolution))):
            yield placed.answers(names, results)

    def repro_lines(self, case: Case, tensor: str) -> list[str]:
        function = f"torch.nn.functional.{case.op}"
        return script.by_autograd(
            case, tensor, f"with_any_padding({function})" if case.features else function
        )

    def repro_needs(self) -> list[Any]:
        return [*super().repro_needs(), with_any_padding]
