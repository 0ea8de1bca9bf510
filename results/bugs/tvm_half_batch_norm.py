"""TVM's batch_norm of float16 or bfloat16 operands returns float32, although Relax infers the half type.

It needs only a CPU.
"""

import numpy as np
import tvm
from tvm import relax

x = relax.Var("x", relax.TensorType((1, 1, 2), "float16"))
one, zero = relax.const(np.ones(1, np.float16)), relax.const(np.zeros(1, np.float16))
builder = relax.BlockBuilder()
with builder.function("main", [x]):
    results = builder.emit(relax.op.nn.batch_norm(x, one, zero, zero, one, axis=1, training=False))
    builder.emit_func_output(results[0])
print("tvm", tvm.__version__, "\nexpected float16", flush=True)
main = relax.VirtualMachine(tvm.compile(builder.get(), "llvm"), tvm.cpu())["main"]
actual = main(tvm.runtime.tensor(np.ones((1, 1, 2), np.float16))).numpy().dtype
print("actual  ", actual)
raise SystemExit(actual != np.float16)
