"""IREE does not compile a convolution with one strided window on an axis that leaves a remainder.

It needs only a CPU.
"""

from importlib.metadata import version

import numpy as np
from iree import compiler, runtime

SOURCE = """
func.func @main(%x: tensor<1x1x3x1xf32>, %w: tensor<1x1x2x1xf32>) -> tensor<1x1x1x1xf32> {
  %zero = arith.constant dense<0.0> : tensor<1x1x1x1xf32>
  %y = linalg.conv_2d_nchw_fchw {strides = dense<[2, 1]> : vector<2xi64>}
    ins(%x, %w : tensor<1x1x3x1xf32>, tensor<1x1x2x1xf32>) outs(%zero : tensor<1x1x1x1xf32>)
    -> tensor<1x1x1x1xf32>
  return %y : tensor<1x1x1x1xf32>
}"""
print("iree", version("iree-base-compiler"), "\nexpected [2]: one window of two ones", flush=True)
binary = compiler.compile_str(SOURCE, target_backends=["llvm-cpu"])
main = runtime.load_vm_flatbuffer(binary, driver="local-sync").main
actual = main(np.ones((1, 1, 3, 1), np.float32), np.ones((1, 1, 2, 1), np.float32)).to_host().ravel()
print("actual  ", actual)
raise SystemExit(actual.tolist() != [2])
