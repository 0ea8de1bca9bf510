"""The loops that `sweep run` is held against. It prints its seconds for a case, without its start-up.

    python benchmarks/plain_loop.py cpu|xla checked|made|copied < CASE_LINES

One process, one case at a time. `checked` is the loop that a careful user writes: random operands, forward
and backward in float32 and in float64, and `assert_close` on the three results. The other two compare
nothing. They run on ones, which are made on the device or copied to it, and copy the results to the host.
"""

import os
import sys
import time
from functools import partial

import torch

from sweep.model.line import parse_line


def unchecked(case, device, made_on):
    shapes = case.shapes["input"], case.shapes["weight"]
    x, w = (torch.ones(shape, device=made_on).to(device).requires_grad_() for shape in shapes)
    y = getattr(torch.nn.functional, case.op)(x, w, **case.keywords)
    y.sum().backward()
    return y.detach().cpu(), x.grad.cpu(), w.grad.cpu()


def results(case, x, w, upstream):
    y = getattr(torch.nn.functional, case.op)(x.requires_grad_(), w.requires_grad_(), **case.keywords)
    return y, *torch.autograd.grad(y, (x, w), upstream)


def checked(case, device):
    operands = [torch.randn(case.shapes[role]) for role in ("input", "weight", "grad_output")]
    expected = results(case, *(one.double() for one in operands))
    for actual, wanted in zip(results(case, *(one.to(device) for one in operands)), expected, strict=True):
        torch.testing.assert_close(actual.cpu(), wanted.float(), rtol=1e-2, atol=1e-1)


def main():
    device, way = sys.argv[1:]
    if device == "xla":
        os.environ.update(PJRT_DEVICE="CPU", TPU_SKIP_MDS_QUERY="1")
        import torch_xla

        device = torch_xla.device()
    run = checked if way == "checked" else partial(unchecked, made_on=device if way == "made" else "cpu")
    cases = [parse_line(line) for line in sys.stdin]
    for case in cases:
        case.shapes  # noqa: B018  (cached, so that the loop does not pay for it)
    run(parse_line("conv2d size=3 kernel=1"), device)
    began = time.perf_counter()
    for case in cases:
        run(case, device)
    print((time.perf_counter() - began) / len(cases))


if __name__ == "__main__":
    main()
