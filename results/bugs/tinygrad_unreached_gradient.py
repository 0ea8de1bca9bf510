"""tinygrad leaves earlier values in the gradient of an input that no window reaches. It needs clang."""

import numpy as np
from tinygrad import Tensor

for _ in range(8):
    (Tensor(np.full((1, 1, 1, 1), 6, np.float32)) + 1).numpy()
x, w = Tensor(np.ones((1, 1, 1, 1), np.float32)), Tensor(np.ones((1, 1, 2, 2), np.float32))
y = x.conv2d(w, stride=2, padding=1, dilation=2)
actual = y.gradient(x, gradient=Tensor(np.ones((1, 1, 1, 1), np.float32)))[0].numpy().ravel()
print("expected [0.]\nactual  ", actual)
raise SystemExit(bool(actual.any()))
