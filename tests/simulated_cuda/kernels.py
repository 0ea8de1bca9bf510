"""PyTorch's CUDA kernels, done by the CPU on the simulated driver's memory.

The faults that SIMULATED_CUDA can name, between commas:

    overrun    each convolution writes 4 bytes past the end of its output and its gradients
    unwritten  each leaves the last element of those as it found it
    cupti      no fault: the profiler records a GPU kernel for each op, which it otherwise cannot
    crash      a convolution of size 9 aborts the process
    crash_once it does so only the first time in the working directory
    profiled   it does so only while a profiler is on
    profiler   the process aborts when a profiler stops that has seen such a convolution
    no_start   the process aborts when a profiler starts
"""

import ctypes
import json
import os
import time
import warnings
from pathlib import Path

import torch
from torch.autograd.profiler import profile
from torch.utils import _triton
from torch.utils._pytree import tree_map

from tests.simulated_cuda import SWITCH

aten = torch.ops.aten
_LIBRARY = torch.library.Library("aten", "IMPL")
_DEVICE_SIDE_ASSERT = 710
_CYCLES_A_SECOND = 10**9
_PLAIN_OPS = """add.Tensor add_.Tensor cat fill_.Scalar flip gelu hardswish hardtanh index.Tensor leaky_relu
    mul.Tensor native_batch_norm neg relu sigmoid silu sum.dim_IntList"""
_PADS = [f"{kind}_pad{rank}d" for kind in ("reflection", "replication") for rank in (1, 2, 3)]
_CONVOLUTIONS = """cudnn_convolution cudnn_convolution_transpose _conv_depthwise2d conv_depthwise3d
    _slow_conv2d_forward slow_conv_dilated2d slow_conv_dilated3d slow_conv_transpose2d
    slow_conv_transpose3d"""
_profiler_is_doomed = False


def planted(fault):
    return fault in os.environ[SWITCH].split(",")


def fail_with(code, is_sticky):
    ctypes.CDLL("libcuda.so.1").simulate_error(code, is_sticky)


def on_host(value):
    """The same memory as a tensor of the CPU."""
    if isinstance(value, list):
        return list(map(on_host, value))
    if not (isinstance(value, torch.Tensor) and value.is_cuda):
        return value
    if not value.numel():
        return torch.empty(value.shape, dtype=value.dtype)
    storage = value.untyped_storage()
    memory = (ctypes.c_byte * storage.nbytes()).from_address(storage.data_ptr())
    flat = torch.frombuffer(memory, dtype=value.dtype, count=len(memory) // value.element_size())
    return flat.as_strided(value.shape, value.stride(), value.storage_offset())


def on_device(values):
    tensor = torch.empty_like(values, device="cuda")
    on_host(tensor).copy_(values)
    return tensor


def _op(name):
    packet, _, overload = name.partition(".")
    return getattr(getattr(aten, packet), overload or "default")


def _plain(op):
    def kernel(*arguments, **named):
        result = op(*map(on_host, arguments), **named)
        return arguments[0] if op._schema.is_mutable else tree_map(on_device, result)

    return kernel


def _copy(target, source, non_blocking=False):
    if target.device != source.device:
        torch.cuda.current_stream().synchronize()
    on_host(target).copy_(on_host(source))
    return target


def _index_select(values, axis, places):
    if on_host(places).max() >= values.shape[axis]:
        fail_with(_DEVICE_SIDE_ASSERT, is_sticky=True)
        return values
    return on_device(on_host(values).index_select(axis, on_host(places)))


def _cudnn_batch_norm(*arguments):
    results = aten.native_batch_norm(*map(on_host, arguments))
    return *map(on_device, results), torch.empty(0, dtype=torch.uint8, device="cuda")


def _widened(tensor, tf32=False):
    """In float64 and in plain strides, which keeps clear of the bugs of the CPU's own kernels."""
    values = on_host(tensor).clone(memory_format=torch.contiguous_format)
    if tf32 and values.dtype == torch.float32:
        values = (values.view(torch.int32) + 0x1000 & ~0x1FFF).view(torch.float32)
    return values.double()


def _result(values, dtype, layout=torch.contiguous_format):
    tensor = torch.empty(values.shape, dtype=dtype, device="cuda", memory_format=layout)
    memory, last = on_host(tensor), (-1,) * tensor.ndim
    if planted("unwritten") and tensor.numel():
        found = memory[last].clone()
        memory.copy_(values)[last] = found
    else:
        memory.copy_(values)
    if planted("overrun") and tensor.numel():
        ctypes.memset(tensor.data_ptr() + tensor.nbytes, 0, 4)
    return tensor


def _layout(x, w):
    return torch._C._conv_determine_backend_memory_format(x, w, torch._C._ConvBackend.Cudnn)


def _have_an_accident():
    global _profiler_is_doomed
    is_profiled, mark = torch._C._autograd._profiler_enabled(), Path("has_crashed")
    _profiler_is_doomed = planted("profiler") and is_profiled
    if planted("crash_once") and not mark.exists():
        mark.touch()
        os.abort()
    if planted("crash") or (planted("profiled") and is_profiled):
        os.abort()


def _convolution(op):
    """Each of these ops takes the same arguments, or some of them, in an order of its own."""
    parameters = op._schema.arguments
    defaults = {one.name: one.default_value for one in parameters}

    def kernel(x, w, *rest):
        given = defaults | {one.name: value for one, value in zip(parameters[2:], rest, strict=False)}
        if x.shape[-1] == 9:
            _have_an_accident()
        bias, tf32 = given.get("bias"), given.get("allow_tf32")
        values = aten.convolution(
            *(_widened(x, tf32), _widened(w, tf32), None if bias is None else _widened(bias)),
            *(given["stride"], given["padding"], given.get("dilation", [1])),
            *("transpose" in op.name(), given.get("output_padding", [0])),
            x.shape[1] if "depthwise" in op.name() else given.get("groups", 1),
        )
        return _result(values, x.dtype, _layout(x, w) if "cudnn" in op.name() else torch.contiguous_format)

    return kernel


def _convolution_backward(upstream, x, w, *rest):
    """As with cuDNN, each gradient is allocated just after a workspace of zeros was freed."""
    layout = _layout(x, w) if x.ndim > 3 else torch.contiguous_format
    gradients = []
    for values in aten.convolution_backward(*map(_widened, (upstream, x, w)), *rest):
        if values is not None:
            torch.zeros(values.shape, dtype=x.dtype, device="cuda")
            values = _result(values, x.dtype, layout if values.ndim > 1 else torch.contiguous_format)
        gradients.append(values)
    return tuple(gradients)


def _simulate_cupti():
    start, export = profile.__enter__, profile.export_chrome_trace

    def starting(self):
        if planted("no_start"):
            os.abort()
        return start(self)

    def exporting(self, path):
        if _profiler_is_doomed:
            os.abort()
        export(self, path)
        events = json.loads(Path(path).read_text())["traceEvents"]
        launching = {"aten::fill_": "elementwise_kernel", "aten::cudnn_convolution": "fprop"}
        launching["aten::convolution_backward"] = "dgrad"
        for number, op in enumerate(events[:] if planted("cupti") else []):
            if name := launching.get(op.get("name")):
                link = {"ts": op["ts"], "args": {"correlation": number}}
                events.append({"cat": "cuda_runtime", "name": "cudaLaunchKernel", **link})
                events.append({"cat": "kernel", "name": f"void {name}<float>(Parameters)", **link})
        Path(path).write_text(json.dumps({"traceEvents": events}))

    profile.__enter__, profile.export_chrome_trace = starting, exporting


def install():
    plain = [*_PLAIN_OPS.split(), *_PADS, *(f"{name}_backward" for name in _PADS)]
    kernels = {name: _plain(_op(name)) for name in plain}
    kernels |= {name: _convolution(_op(name)) for name in _CONVOLUTIONS.split()}
    kernels |= {"copy_": _copy, "index_select": _index_select, "convolution_backward": _convolution_backward}
    kernels["cudnn_batch_norm"] = _cudnn_batch_norm
    with warnings.catch_warnings(action="ignore"):  # torch warns that its own are replaced
        for name, kernel in kernels.items():
            _LIBRARY.impl(name, kernel, "CUDA")
    torch.cuda._sleep = lambda cycles: time.sleep(cycles / _CYCLES_A_SECOND)
    _simulate_cupti()
    # Inductor can then compile a graph that only calls PyTorch's kernels. Triton's need a real driver.
    _triton.triton_hash_with_backend = lambda: "SIMULATED"
