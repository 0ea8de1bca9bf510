"""ExecuTorch with XNNPACK fails on a channels-last input that has one channel. It needs executorch."""

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime

layer = torch.nn.Conv2d(1, 2, 1).eval()
x = torch.empty_strided((1, 1, 2, 3), (6, 1, 3, 1)).copy_(torch.arange(6.0).reshape(2, 3))
lowered = to_edge_transform_and_lower(torch.export.export(layer, (x,)), partitioner=[XnnpackPartitioner()])
program = Runtime.get().load_program(buffer := lowered.to_executorch().buffer)
expected = layer(x).detach()
print("expected", expected.ravel(), flush=True)
actual = program.load_method("forward").execute([x])[0]
print("actual  ", actual.ravel())
raise SystemExit(actual.shape != expected.shape or not torch.allclose(actual, expected, atol=1e-5))
