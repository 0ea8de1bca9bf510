"""IREE's default Vulkan profile has no float16, and computes garbage instead of refusing it.

It needs a Vulkan device; Mesa's software driver will do. With --iree-vulkan-target=valhall4 it is right.
"""

import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from iree import compiler

SOURCE = """
func.func @main(%x: tensor<1x1x2x2xf16>, %w: tensor<1x1x1x1xf16>) -> tensor<1x1x2x2xf16> {
  %zero = arith.constant dense<0.0> : tensor<1x1x2x2xf16>
  %y = linalg.conv_2d_nchw_fchw ins(%x, %w : tensor<1x1x2x2xf16>, tensor<1x1x1x1xf16>)
    outs(%zero : tensor<1x1x2x2xf16>) -> tensor<1x1x2x2xf16>
  return %y : tensor<1x1x2x2xf16>
}"""
print("iree", version("iree-base-compiler"), "\nexpected [2 4][6 8], or a refusal", flush=True)
try:
    binary = compiler.compile_str(SOURCE, target_backends=["vulkan-spirv"])
except compiler.CompilerToolError as refusal:
    print("refused:", refusal)
    raise SystemExit(0) from None
command = [Path(sys.executable).with_name("iree-run-module"), "--device=vulkan", "--module=-"]
command += ["--function=main", "--input=1x1x2x2xf16=1 2 3 4", "--input=1x1x1x1xf16=2"]
actual = subprocess.run(command, input=binary, stdout=subprocess.PIPE, check=True).stdout.decode()
print("actual  ", actual.splitlines()[-1])
raise SystemExit("[2 4][6 8]" not in actual)
