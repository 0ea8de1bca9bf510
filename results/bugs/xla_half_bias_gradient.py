"""XLA sums the gradient of a bfloat16 bias in bfloat16, which sticks at 256.

It needs only a CPU.
"""

import jax
import jax.numpy as jnp

y, bias = jnp.ones((16, 1, 5, 6), "bfloat16"), jnp.ones(1, "bfloat16")
_, backward = jax.vjp(lambda bias: y + bias[:, None, None], bias)
actual = float(backward(y)[0][0])
print("jax", jax.__version__, "\nexpected 480\nactual  ", actual)
raise SystemExit(actual != 480)
