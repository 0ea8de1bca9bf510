"""TVM keeps the sum of a float16 convolution in float16, which sticks at 2,048.

It needs only a CPU.
"""

import numpy as np
import tvm
from tvm import relax

ones = np.ones((1, 4096, 1), np.float16)
x = relax.Var("x", relax.TensorType(ones.shape, "float16"))
builder = relax.BlockBuilder()
with builder.function("main", [x]):
    builder.emit_func_output(builder.emit(relax.op.nn.conv1d(x, x)))
main = relax.VirtualMachine(tvm.compile(builder.get(), "llvm"), tvm.cpu())["main"]
actual = main(tvm.runtime.tensor(ones)).numpy().item()
print("tvm", tvm.__version__, "\nexpected 4096\nactual  ", actual)
raise SystemExit(actual != 4096)
