"""oneDNN corrupts the heap when every plane of a dilated 3d kernel lies in the padding.

It needs AVX-512 with BF16 and a channels-last input. Quantized convolutions show it with VNNI.
"""

import torch

x = torch.ones(1, 4, 1, 2, 1, dtype=torch.bfloat16).to(memory_format=torch.channels_last_3d)
w = torch.ones(20, 4, 2, 4, 1, dtype=torch.bfloat16)
print("torch", torch.__version__, "\nexpected all 0: the kernel's two planes straddle the input", flush=True)
for _ in range(20):
    actual = torch.conv3d(x, w, padding=(1, 3, 0), dilation=(2, 1, 1))
print("actual  ", actual.unique())
raise SystemExit(bool(actual.any()))
