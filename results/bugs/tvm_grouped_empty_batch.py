"""Relax's gradient of a grouped conv2d does not compile for an empty batch: "The type is not populated".

It needs only a CPU.
"""

import numpy as np
import tvm
from tvm import relax

x = relax.const(np.ones((0, 2, 5, 5), np.float32))
w = relax.Var("w", relax.TensorType((4, 1, 3, 3), "float32"))
builder = relax.BlockBuilder()
with builder.function("main", [w]):
    with builder.dataflow():
        loss = builder.emit_output(relax.op.sum(relax.op.nn.conv2d(x, w, groups=2)))
    builder.emit_func_output(loss)
print("tvm", tvm.__version__, "\nexpected a gradient of shape (4, 1, 3, 3)", flush=True)
module = relax.transform.Gradient("main")(builder.get())
adjoint = relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())["main_adjoint"]
actual = adjoint(tvm.runtime.tensor(np.ones((4, 1, 3, 3), np.float32)))[1][0].numpy().shape
print("actual  ", actual)
raise SystemExit(actual != (4, 1, 3, 3))
