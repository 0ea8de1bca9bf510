"""TVM: Relax's ops, with gradients from its `Gradient` pass or from TOPI's depthwise kernels."""

import contextlib
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sweep.devices import host
from sweep.devices.base import Absent, Option
from sweep.devices.call import Array, Call
from sweep.devices.compilers import Shipped, overhangs
from sweep.model.keys import GRAPH_FEATURES
from sweep.model.steps import BATCHNORM_EPSILON, features_of_steps

# Each gets Relax's ops, the result so far, and the further operands by role.
TVM_STEPS: dict[str, Callable[[Any, Any, Any], Any]] = {
    "batchnorm": lambda op, y, more: op.nn.batch_norm(
        y, more["gamma"], more["beta"], more["mean"], more["variance"], 1, BATCHNORM_EPSILON, training=False
    )[0],
    "add": lambda op, y, more: y + more["addend"],
    "relu": lambda op, y, more: op.nn.relu(y),
    "relu6": lambda op, y, more: op.nn.relu6(y),
    "leaky_relu": lambda op, y, more: op.nn.leakyrelu(y),
    "sigmoid": lambda op, y, more: op.sigmoid(y),
    "silu": lambda op, y, more: op.nn.silu(y),
    "gelu": lambda op, y, more: op.nn.gelu(y),
}
TVM_PADS = {"pad": "constant", "reflect": "reflect", "replicate": "replicate", "circular": "circular"}


def import_tvm() -> Any:
    """It hides torch, to which TVM would compile a bridge for over a minute."""
    modules: dict[str, Any] = sys.modules
    torch, modules["torch"] = modules.get("torch"), None
    try:
        import tvm.relax
    finally:
        del modules["torch"]
        modules.update({"torch": torch} if torch else {})
    return tvm


def convolve(builder: Any, call: Call, x: Any, w: Any, b: Any = None, **more: Any) -> Any:
    from tvm import relax

    nn, pads = relax.op.nn, call.before + call.after
    if call.pre in TVM_PADS:
        widths = [
            side for sides in zip((0, 0, *call.before), (0, 0, *call.after), strict=True) for side in sides
        ]
        x, pads = builder.emit(nn.pad(x, widths, TVM_PADS[call.pre])), (0,) * len(pads)
    x = builder.emit(nn.relu(x)) if call.pre == "relu" else x
    op = getattr(nn, f"conv{len(call.stride)}d{'_transpose' if call.transposed else ''}")
    given = {"output_padding": call.output_padding} if call.transposed else {}
    y = builder.emit(
        op(x, w, groups=call.groups, strides=call.stride, padding=pads, dilation=call.dilation, **given)
    )
    y = y if b is None else builder.emit(y + relax.op.reshape(b, (1, -1, *[1] * len(call.stride))))
    for name in call.post:
        y = builder.emit(TVM_STEPS[name](relax.op, y, more))
    return y


def by_topi(builder: Any, call: Call, x: Any, w: Any, gy: Any, b: Any = None) -> Any:
    from tvm import relax, topi

    nhwc, move = [0, 2, 3, 1], relax.op.permute_dims
    shapes = {
        name: [array.shape[axis] for axis in nhwc] for name, array in call.operands.items() if name != "b"
    }
    filters = [*shapes["w"][1:3], call.groups, shapes["w"][0] // call.groups]
    if call.tensor == "grad_input":
        kernel, shape = topi.nn.depthwise_conv2d_backward_input_nhwc, shapes["x"]
        first = relax.op.reshape(move(w, [2, 3, 0, 1]), filters)
    else:
        kernel, shape, first = topi.nn.depthwise_conv2d_backward_weight_nhwc, filters, move(x, nhwc)
    numbers = shapes["gy"], shape, call.stride, call.before + call.after
    y = builder.emit_te(
        lambda *both: kernel(*both, *numbers), builder.emit(first), builder.emit(move(gy, nhwc))
    )
    if call.tensor == "grad_input":
        return builder.emit(move(y, [0, 3, 1, 2]))
    return builder.emit(relax.op.reshape(move(y, [2, 3, 0, 1]), call.operands["w"].shape))


def run_on_tvm(calls: list[Call], target: str, gradients: str, twins: Sequence[Call] = ()) -> list[Array]:
    import ml_dtypes

    tvm = import_tvm()
    relax = tvm.relax
    builder, derived = relax.BlockBuilder(), {}
    for number, call in enumerate(calls):
        given = {n: relax.Var(n, relax.TensorType(a.shape, call.dtype)) for n, a in call.operands.items()}
        with builder.function(f"call{number}", list(given.values())):
            with builder.dataflow():
                if call.tensor == "output":
                    y = convolve(builder, call, **given)
                elif gradients == "topi":
                    y = by_topi(builder, call, **given)
                else:
                    gy = given.pop("gy")
                    y = relax.op.sum(convolve(builder, call, **given) * gy)
                    derived[f"call{number}"] = ["grad_input", "grad_weight", "grad_bias"].index(call.tensor)
                y = builder.emit_output(y)
            builder.emit_func_output(y)
    module = builder.get()
    for name, operand in derived.items():
        module = relax.transform.Gradient(name, [module[name].params[operand]])(module)
        del module[name]

    device = tvm.device("cpu" if target == "llvm" else target)
    machine = relax.VirtualMachine(tvm.compile(module, tvm.target.Target.from_device(device)), device)
    kind, results = ml_dtypes.bfloat16 if call.dtype == "bfloat16" else call.dtype, []
    for number, call in (*enumerate(calls), *enumerate(twins)):
        feed = [tvm.runtime.tensor(array.view(kind), device) for array in call.operands.values()]
        name = f"call{number}"
        y = (machine[f"{name}_adjoint"](*feed)[1][0] if name in derived else machine[name](*feed)).numpy()
        results.append(y.view(np.uint16) if y.dtype.name == "bfloat16" else y)
    return results


class Tvm(Shipped):
    options = (
        Option("target", ("llvm", "cuda", "opencl", "vulkan", "metal", "rocm"), "llvm is this CPU"),
        Option("gradients", ("relax", "topi"), "Relax's Gradient pass, or TOPI's depthwise NHWC kernels"),
    )
    packages = {"tvm.relax": "apache-tvm"}
    oldest = {"apache-tvm": "0.26"}
    environment = {"TVM_NUM_THREADS": "2"}
    compute = run_on_tvm
    case_features = GRAPH_FEATURES | features_of_steps([*TVM_PADS, *TVM_STEPS])
    pack_size = 8
    takes_twins = True

    def load(self) -> None:
        with contextlib.suppress(ImportError, OSError):  # the second try says why
            import_tvm()
        super().load()

    def run_onnx(self, path: str, feed: dict[str, Array], outputs: list[str]) -> list[Array]:
        import onnx
        import tvm
        from tvm.relax.frontend.onnx import from_onnx

        module = from_onnx(onnx.load(path), {name: list(array.shape) for name, array in feed.items()})
        module = tvm.relax.transform.DecomposeOpsForInference()(module)
        device = tvm.device(self.settings["target"].replace("llvm", "cpu"))
        machine = tvm.relax.VirtualMachine(tvm.compile(module, tvm.target.Target.from_device(device)), device)
        results = machine["main"](*(tvm.runtime.tensor(array, device) for array in feed.values()))
        return [one.numpy() for one in (results if len(outputs) > 1 else [results])]

    def hardware(self) -> tuple[str, str]:
        import tvm

        target = self.settings["target"]
        if target == "llvm":
            return "cpu", host.processor()
        if not tvm.runtime.enabled(target) or not tvm.device(target).exist:
            cure = f"use a build of TVM with {target} and a machine with its driver, or target=llvm"
            raise Absent(f"TVM finds no {target} device; {cure}")
        return target, str(tvm.device(target).device_name)

    def limit(self, call: Call) -> str | None:
        if overhangs(call):
            return "TVM takes no output_padding from the stride up"
        if call.tensor == "output":
            return None
        if call.pre in TVM_PADS:
            return "TVM has no gradient of its pad op"
        if call.transposed or len(call.stride) != 2:
            return "TVM has gradients only for conv2d; see backward=decomposed"
        if self.settings["gradients"] == "relax":
            return "Relax's Gradient pass takes no bfloat16" if call.dtype == "bfloat16" else None
        if call.tensor == "grad_bias" or call.operands["w"].shape[1] > 1 or max(call.dilation) > 1:
            return "TOPI has only the input and weight gradients of undilated depthwise layers"
        return None
