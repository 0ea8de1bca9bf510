"""oneDNN mishandles the input's zero point where a dilated window has all its columns in the padding.

It needs AVX-512 with VNNI. The fbgemm engine is right.
"""

import torch
from torch.ao.nn.quantized.functional import conv3d

torch.backends.quantized.engine = "onednn"
x = torch.quantize_per_tensor(torch.ones(1, 3, 4, 1, 1), 1.0, 3, torch.quint8)
w = torch.quantize_per_tensor(torch.ones(1, 3, 1, 1, 2), 1.0, 0, torch.qint8)
y = conv3d(x, w, None, padding=(2, 1, 1), dilation=2, scale=1.0, zero_point=128).dequantize()
# The two taps fall on either side of the only column, so every window holds nothing but padding.
print("torch", torch.__version__, "\nexpected all zeros\nactual  ", y.flatten().tolist())
raise SystemExit(bool(y.any()))
