"""XLA's CPU back end lets a NaN in one group of a convolution reach another group's weight gradient.

In float64 the output and the input gradient suffer too. It needs only a CPU.
"""

import jax
import numpy as np

x, w = np.ones((1, 4, 3, 3), np.float32), np.ones((4, 2, 1, 1), np.float32)
upstream = np.ones((1, 4, 3, 3), np.float32)
upstream[0, 2] = np.nan
_, backward = jax.vjp(lambda w: jax.lax.conv_general_dilated(x, w, (1, 1), "VALID", feature_group_count=2), w)
# The first group's weights each meet nine ones. The NaN is in the second.
actual = np.asarray(backward(upstream)[0])[:2].ravel()
print("jax", jax.__version__, "\nexpected all 9\nactual  ", actual)
raise SystemExit(not (actual == 9).all())
