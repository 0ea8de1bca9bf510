"""TVM's ONNX front end ignores the `output_shape` of a ConvTranspose. It needs apache-tvm and onnx."""

import tvm
from onnx import parser
from tvm.relax.frontend.onnx import from_onnx

model = parser.parse_model("""<ir_version: 10, opset_import: ["": 19]>
    g (float[1, 1, 5, 4] x, float[1, 1, 3, 3] w) => (float[1, 1, 12, 10] y)
    { y = ConvTranspose<strides = [2, 2], output_shape = [12, 10]>(x, w) }""")
device = tvm.cpu()
machine = tvm.relax.VirtualMachine(tvm.compile(from_onnx(model), "llvm"), device)
operands = (tvm.runtime.empty(shape, "float32", device) for shape in ((1, 1, 5, 4), (1, 1, 3, 3)))
expected, actual = (1, 1, 12, 10), tuple(machine["main"](*operands).shape)
print("tvm", tvm.__version__, "\nexpected", expected, "\nactual  ", actual)
raise SystemExit(actual != expected)
