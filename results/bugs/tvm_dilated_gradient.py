"""Relax's gradient of conv2d leaves the dilation out of its output padding.

The input gradient is too long, or the Gradient pass raises once the excess reaches the stride.
It needs only a CPU.
"""

import numpy as np
import tvm
from tvm import relax

x = relax.Var("x", relax.TensorType((1, 1, 3, 1), "float32"))
w = relax.const(np.ones((1, 1, 2, 1), np.float32))
builder = relax.BlockBuilder()
with builder.function("main", [x]):
    with builder.dataflow():
        loss = builder.emit_output(relax.op.sum(relax.op.nn.conv2d(x, w, strides=(2, 1), dilation=(2, 1))))
    builder.emit_func_output(loss)
module = relax.transform.Gradient("main")(builder.get())
adjoint = relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())["main_adjoint"]
# The only window touches the first and the last of three rows.
expected = [1, 0, 1]
actual = adjoint(tvm.runtime.tensor(np.ones((1, 1, 3, 1), np.float32)))[1][0].numpy().ravel().tolist()
print("tvm", tvm.__version__, "\nexpected", expected, "\nactual  ", actual)
raise SystemExit(actual != expected)
