"""MLX crashes in the input gradient of a convolution with a large kernel. It needs mlx for the CPU."""

import mlx.core as mx

x, w = mx.ones((1, 259, 259, 2)), mx.ones((2, 256, 256, 2))
print("mlx", mx.__version__, "\nexpected 32.0 in the middle", flush=True)
actual = mx.grad(lambda x: mx.conv2d(x, w).sum())(x)[0, 129, 129, 0].item()
print("actual  ", actual)
raise SystemExit(actual != 32)
