"""XLA's CPU convolution reads stray memory where one side of an axis is cropped and the other padded.

It needs only a CPU.
"""

import jax
import numpy as np

x, w = np.ones((2, 8, 2), np.float32), np.ones((2, 8, 1), np.float32)
# The first column is cropped, the second sums eight channels, and the last is padding.
expected = np.tile([8, 0], (2, 2, 1))
actual = np.asarray(jax.lax.conv_general_dilated(x, w, (1,), [(-1, 1)]))
print("jax", jax.__version__, "\nexpected", expected.ravel(), "\nactual  ", actual.ravel())
raise SystemExit(not np.array_equal(actual, expected))
