"""The loop that `sweep run` is held against. It prints its seconds for a case, without its start-up.

    python benchmarks/plain_loop.py cpu|xla made|copied < CASE_LINES

One process, one case at a time on ones, `.sum().backward()`, results copied to the host, nothing compared.
The ones are made on the device, or copied to it from the host.
"""

import os
import sys
import time

import torch

from sweep.model.line import parse_line


def run(case, device, made_on):
    shapes = case.shapes["input"], case.shapes["weight"]
    x, w = (torch.ones(shape, device=made_on).to(device).requires_grad_() for shape in shapes)
    y = getattr(torch.nn.functional, case.op)(x, w, **case.keywords)
    y.sum().backward()
    return y.detach().cpu(), x.grad.cpu(), w.grad.cpu()


def main():
    device = sys.argv[1]
    if device == "xla":
        os.environ.update(PJRT_DEVICE="CPU", TPU_SKIP_MDS_QUERY="1")
        import torch_xla

        device = torch_xla.device()
    made_on = {"made": device, "copied": "cpu"}[sys.argv[2]]
    cases = [parse_line(line) for line in sys.stdin]
    for case in cases:
        case.shapes  # noqa: B018  (cached, so that the loop does not pay for it)
    run(parse_line("conv2d size=3 kernel=1"), device, made_on)
    began = time.perf_counter()
    for case in cases:
        run(case, device, made_on)
    print((time.perf_counter() - began) / len(cases))


if __name__ == "__main__":
    main()
