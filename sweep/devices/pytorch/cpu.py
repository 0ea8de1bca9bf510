"""PyTorch on the CPU."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from sweep.devices.pytorch import script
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
        if not job.case.features:
            return super().run_job(job)
        import torch

        from sweep.devices.pytorch import eager

        function = with_any_padding(getattr(torch.nn.functional, job.case.op))
        return eager.run_job(job, self.device, partial(eager.forward_by, function))

    def repro_lines(self, case: Case, tensor: str) -> list[str]:
        function = f"torch.nn.functional.{case.op}"
        return script.by_autograd(
            case, tensor, f"with_any_padding({function})" if case.features else function
        )

    def repro_needs(self) -> list[Any]:
        return [*super().repro_needs(), with_any_padding]
