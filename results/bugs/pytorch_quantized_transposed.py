"""The onednn engine mixes up the weights of a quantized transposed convolution.

The default engine, x86, does so too on a processor with VNNI. The fbgemm engine is right.
"""

import numpy as np
import torch

torch.backends.quantized.engine = "onednn"
x, w = np.arange(8, dtype=np.float32).reshape(1, 2, 4), np.arange(6, dtype=np.float32).reshape(2, 3, 1)
expected = w[:, :, 0].T @ x[0]
layer = torch.ao.nn.quantized.ConvTranspose1d(2, 3, 1)
layer.set_weight_bias(torch.quantize_per_tensor(torch.tensor(w), 1.0, 0, torch.qint8), None)
layer.scale, layer.zero_point = 1.0, 128
actual = layer(torch.quantize_per_tensor(torch.tensor(x), 1.0, 128, torch.quint8)).dequantize().numpy()[0]
print("torch", torch.__version__, "\nexpected", expected.ravel(), "\nactual  ", actual.ravel())
raise SystemExit(not np.array_equal(actual, expected))
