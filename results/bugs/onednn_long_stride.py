"""oneDNN gives wrong rows for a tall image of one channel when the stride is longer than the kernel.

It needs AVX-512 with VNNI, and two threads. It shows in most calls. In bfloat16 it may also crash.
"""

import torch
from torch.ao.nn.quantized.functional import conv2d

torch.backends.quantized.engine = "onednn"
torch.set_num_threads(2)
torch.manual_seed(0)
x = torch.randint(0, 4, (1, 1, 200, 100)).float()
# Every other row, with each element added to its two neighbours.
expected = x[0, 0, ::2].unfold(1, 3, 1).sum(2)
x = torch.quantize_per_tensor(x, 1.0, 0, torch.quint8)
w = torch.quantize_per_tensor(torch.ones(1, 1, 1, 3), 1.0, 0, torch.qint8)
results = [conv2d(x, w, None, (2, 1), scale=1.0, zero_point=0).dequantize()[0, 0] for _ in range(50)]
actual = max(results, key=lambda y: (y != expected).sum())
row = (actual != expected).sum(1).argmax()
print("torch", torch.__version__, "\nexpected", expected[row, :12], "\nactual  ", actual[row, :12])
raise SystemExit(not torch.equal(actual, expected))
