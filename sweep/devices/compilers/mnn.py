"""MNN on the CPU: a model of one layer, or the ops of MNN.expr, which take the weights as inputs."""

import tempfile
from typing import Any

import numpy as np

from sweep.devices.call import Array, Call
from sweep.devices.compilers import WEIGHTS, Shipped


def flat_table(builder: Any, fields: dict[int, Any]) -> int:
    """A FlatBuffers table from its fields by slot. A Python int is the offset of another object."""
    ready = {n: builder.CreateNumpyVector(v) if isinstance(v, np.ndarray) else v for n, v in fields.items()}
    builder.StartObject(max(fields) + 1)
    for slot, value in ready.items():
        kind = "UOffsetTRelative" if type(value) is int else value.dtype.name.title()
        getattr(builder, f"Prepend{kind}Slot")(slot, value, None)
    return int(builder.EndObject())


def flat_list(builder: Any, offsets: list[int]) -> int:
    builder.StartVector(4, len(offsets), 4)
    for offset in reversed(offsets):
        builder.PrependUOffsetTRelative(offset)
    return int(builder.EndVector())


def is_depthwise(call: Call) -> bool:
    return bool(1 < call.groups == call.operands["x"].shape[1] == call.output_shape[1])


def mnn_model(call: Call, bias: Array) -> bytes:
    """The slots and codes are those of MNN's schema. Its converter is not used, as it reports home."""
    from flatbuffers import Builder

    builder, x, w = Builder(), call.operands["x"], call.operands["w"]
    # Convolution2DCommon: kernel, stride and dilation with the width first; groups and channels; the pads.
    numbers: dict[int, Any] = dict(enumerate([*w.shape[:1:-1], *call.stride[::-1], *call.dilation[::-1]], 2))
    numbers |= {9: call.groups, 10: len(bias), 11: x.shape[1], 14: call.before + call.after}
    numbers |= {15: call.output_padding} if call.transposed else {}
    common = flat_table(builder, {slot: np.int32(value) for slot, value in numbers.items()})
    layer = flat_table(builder, {0: common, 1: w.ravel(), 2: bias})
    source = flat_table(builder, {0: np.array(x.shape, np.int32)})
    names = [builder.CreateString(name) for name in "xy"]
    first, second = np.arange(2, dtype=np.int32)[:, None]
    # Deconvolution or Convolution, each followed by its depthwise form.
    kind = np.int32((17 if call.transposed else 12) + is_depthwise(call))
    # An Input and the layer. Each has inputs, the type of its parameters, those, a name, outputs and a kind.
    ops = [
        flat_table(builder, {1: np.uint8(21), 2: source, 3: names[0], 4: first, 5: np.int32(34)}),
        flat_table(builder, {0: first, 1: np.uint8(9), 2: layer, 3: names[1], 4: second, 5: kind}),
    ]
    builder.Finish(flat_table(builder, {3: flat_list(builder, ops), 7: flat_list(builder, names)}))
    return bytes(builder.Output())


def run_on_mnn(calls: list[Call], weights: str) -> list[Array]:
    from MNN import expr, nn

    def variable(array: Array) -> Any:
        return expr.const(array, list(array.shape), expr.NCHW, expr.float)

    (call,) = calls
    x = expr.convert(variable(call.operands["x"]), expr.NC4HW4)
    bias = call.operands.get("b", np.zeros(call.output_shape[1], np.float32))
    if weights == "constant":
        with tempfile.NamedTemporaryFile() as file:
            file.write(mnn_model(call, bias))
            file.flush()
            model = nn.load_module_from_file(file.name, ["x"], ["y"], thread_num=2)
        y = model.forward(x)
    else:
        op = expr.conv2d_transpose if call.transposed else expr.conv2d
        # Its pairs have the width first.
        pairs = [list(pair[::-1]) for pair in (call.stride, call.before, call.dilation)]
        y = op(x, variable(call.operands["w"]), variable(bias), *pairs, call.groups, expr.CAFFE)
    # What `read` gives lives only as long as its variable.
    y = expr.convert(y, expr.NCHW)
    return [np.array(y.read())]


class Mnn(Shipped):
    options = (WEIGHTS,)
    packages = {"MNN": "MNN", "flatbuffers": "flatbuffers"}
    compute = run_on_mnn
    forward_only = True
    case_features = frozenset({"padding_after"})

    def limit(self, call: Call) -> str | None:
        if call.dtype != "float32":
            return "MNN is run only in float32"
        if len(call.stride) != 2:
            return "only MNN's 2d layers are run"
        if not call.output_shape[0]:
            return "MNN gives no result for an empty batch"
        if self.settings["weights"] == "input":
            if call.before != call.after or any(call.output_padding):
                return "MNN.expr has no uneven padding or output padding"
        elif call.transposed and call.groups > 1 and not is_depthwise(call):
            return "MNN's converter splits a grouped transposed layer, so no model has one"
        return None
