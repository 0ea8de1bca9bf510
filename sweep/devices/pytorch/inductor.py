"""`torch.compile` with Inductor, forward and backward."""

import importlib
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from sweep.devices import host
from sweep.devices.base import ON_OFF, SHAPES, Absent, Option, Reply, Unavailable
from sweep.devices.compilers import dynamic_limit, install_extra, require_release
from sweep.devices.isa import ISA
from sweep.devices.pytorch import script
from sweep.devices.pytorch.calling import as_torch_takes
from sweep.devices.pytorch.deployed import as_deployed, own_quantization
from sweep.devices.pytorch.device import CUDNN, ONEDNN, TF32, THREADS, TorchDevice
from sweep.devices.pytorch.gpu import without_starting_cuda
from sweep.model.calls import TRAINING
from sweep.model.case import Case
from sweep.model.job import DeviceInfo, Job

_SWITCHES = {"default": {}, "fast": {"layout_optimization": False}, "autotune": {"max_autotune": True}}
_OLDEST_TORCH = "2.6"
_NO_CACHES = {"fx_graph_cache": False, "fx_graph_remote_cache": False, "compile_threads": 1}


def compiled(function: Callable[..., Any], switches: dict[str, Any]) -> Callable[..., Any]:
    """`torch.compile` can be switched off, or give up, without a word. That would test eager mode.

    With the switch `dynamic`, the first tensor's batch and size are free, and larger ones run first.
    """
    import torch
    from torch._dynamo.utils import counters
    from torch.utils._pytree import tree_leaves, tree_map

    torch.compiler.reset()
    graphs = counters["stats"]["unique_graphs"]
    traced = torch.compile(
        lambda arguments, named: function(*arguments, **named),
        fullgraph=True,
        dynamic=False,
        options={name: value for name, value in switches.items() if name != "dynamic"},
    )

    def call(*arguments: Any, **named: Any) -> Any:
        with torch._dynamo.config.patch(suppress_errors=False):
            if switches.get("dynamic"):
                x = next(filter(torch.is_tensor, tree_leaves(arguments)))
                shape = [n + 3 * (axis != 1) for axis, n in enumerate(x.shape)]
                order = sorted(range(x.ndim), key=lambda axis: -x.stride(axis))
                larger = torch.empty_permuted(shape, order, dtype=x.dtype, device=x.device).fill_(1)
                for one in (larger.requires_grad_(x.requires_grad), x):
                    torch._dynamo.maybe_mark_dynamic(one, [0, *range(2, x.ndim)])
                traced(tree_map(lambda one: larger if one is x else one, arguments), named)
            result = traced(arguments, named)
        if counters["stats"]["unique_graphs"] == graphs:
            raise NotImplementedError("torch.compile is switched off, as by TORCHDYNAMO_DISABLE")
        return result

    return call


def frozen(function: Callable[..., Any], switches: dict[str, Any]) -> Callable[..., Any]:
    """As a model is compiled for inference: its weights become constants, which lets batch norms fold in."""
    import torch

    def call(x: Any, w: Any, b: Any, addend: Any = None, **named: Any) -> Any:
        weights = {name: named.pop(name) for name, one in list(named.items()) if torch.is_tensor(one)}
        layer = torch.nn.Module()
        for name, tensor in [("w", w), ("b", b), *weights.items()]:
            layer.register_parameter(name, None if tensor is None else torch.nn.Parameter(tensor, False))

        def forward(x: Any, addend: Any) -> Any:
            return function(
                x, layer.w, layer.b, addend=addend, **{n: getattr(layer, n) for n in weights}, **named
            )

        # Dynamo reads this switch before Inductor gets its options.
        with torch.no_grad(), torch._inductor.config.patch(freezing=True):
            return compiled(forward, switches)(x, addend)

    return call


def frozen_in_int8(function: Callable[..., Any], switches: dict[str, Any]) -> Callable[..., Any]:
    """The graph that PyTorch 2's export quantization leaves, which freezing turns into integer kernels."""
    import torch
    import torch.ao.quantization.fx._decomposed

    ops = torch.ops.quantized_decomposed

    def call(x: Any, w: Any, b: Any, zero_point: int, scales: str, **named: Any) -> Any:
        sx, sw, sy, zy = (
            named.pop(name) for name in ("input_scale", "weight_scale", "output_scale", "output_zero_point")
        )
        limits = torch.iinfo(x.dtype).min, torch.iinfo(x.dtype).max, x.dtype
        of_x, of_y = (sx.item(), zero_point, *limits), (sy.item(), zy.item(), *limits)
        of_addend = *(own_quantization(named) or of_y[:2]), *limits

        def convolve(real: Any, *operands: Any, **given: Any) -> Any:
            return function(
                ops.dequantize_per_tensor(ops.quantize_per_tensor(real, *of_x), *of_x), *operands, **given
            )

        def graph(x: Any, w: Any, b: Any, addend: Any, sw: Any, zw: Any, **given: Any) -> Any:
            weight = ops.dequantize_per_channel(w, sw, zw, 0, -128, 127, torch.int8)
            addend = None if addend is None else ops.dequantize_per_tensor(addend, *of_addend)
            return ops.quantize_per_tensor(
                layer(ops.dequantize_per_tensor(x, *of_x), weight, b, addend=addend, **given), *of_y
            )

        layer, bias = as_deployed(convolve), None if b is None else (b.double() * sx * sw).float()
        return frozen(graph, switches)(
            x, w, bias, sw=sw.expand(len(w)).clone(), zw=w.new_zeros(len(w), dtype=torch.int64), **named
        )

    return call


class Inductor(TorchDevice):
    options = (
        Option("target", ("cpu", "cuda", "xpu", "mps"), "the torch device"),
        Option("compile", tuple(_SWITCHES), "fast keeps the layouts; autotune also tries its own kernels"),
        Option(
            TRAINING, ON_OFF[::-1], "also make the calls of a training loop, each with its own compilation"
        ),
        SHAPES,
        ONEDNN,
        CUDNN,
        THREADS,
        TF32,
        ISA,
    )
    pack_size = 16
    takes_twins = True
    spreads_over_gpus = True
    case_features = TorchDevice.case_features - {"sampled"} | {"quantized", "own_addend"}

    @property
    def _switches(self) -> dict[str, Any]:
        dynamic = {"dynamic": True} if self.settings[SHAPES.name] == "dynamic" else {}
        return _NO_CACHES | _SWITCHES[self.settings["compile"]] | dynamic

    @classmethod
    def pack_size_with(cls, options: Mapping[str, str]) -> int:
        return 1 if SHAPES.name in options else cls.pack_size

    def load(self) -> None:
        host.keep_temporary_files_private()
        for variable in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"):
            os.environ[variable] = f"{tempfile.gettempdir()}/{variable.lower()}"
        os.environ["TORCHINDUCTOR_AUTOGRAD_CACHE"] = "0"
        # Or each fresh worker would first spend seconds on trial builds for each instruction set.
        os.environ.setdefault("TORCHINDUCTOR_VEC_ISA_OK", "1")
        super().load()
        require_release("torch", importlib.import_module("torch").__version__, _OLDEST_TORCH)
        try:
            for module in ("setuptools", "torch._inductor.compile_fx", "torch._inductor.codegen.cpp"):
                with without_starting_cuda():
                    importlib.import_module(module)
        except ImportError as error:
            kind = Absent if error.name == "setuptools" else Unavailable
            raise kind(f"it cannot be imported ({error}); {install_extra('inductor')}") from None

    def start(self) -> DeviceInfo:
        from torch._inductor import cpp_builder, exc

        self.configure()
        info = self.open(self.settings["target"])
        try:
            cpp_builder.get_cpp_compiler()
        except exc.InvalidCxxCompiler:
            raise Absent("it finds no C++ compiler; install g++, or name one in CXX") from None
        return replace(
            info, calls=info.calls if self.settings[TRAINING] == "on" else (), compiles_each_call=True
        )

    def declines(self, case: Case) -> str | None:
        if case.is_quantized and (case.transposed or case.dtype == "int8"):
            return "Inductor's integer kernels take neither a transposed op nor signed activations"
        return dynamic_limit(self.settings, case) or super().declines(case)

    def run(self, jobs: Mapping[int, Job]) -> Iterator[Reply]:
        from sweep.devices.pytorch.inductor_graph import run_frozen, run_pack

        frozen_ones = [index for index, job in jobs.items() if _is_frozen(job.case)]
        plain = {index: job for index, job in jobs.items() if index not in frozen_ones and not job.call}
        for pack in [
            plain,
            *({index: jobs[index]} for index in sorted(jobs.keys() - {*plain, *frozen_ones})),
        ]:
            yield from run_pack(pack, self.device, lambda function: compiled(function, self._switches))
        for index in frozen_ones:
            freeze = frozen_in_int8 if jobs[index].case.is_quantized else frozen
            yield index, run_frozen(jobs[index], self.device, partial(freeze, switches=self._switches))

    def deployed(self, module: Any) -> Any:
        import torch

        options = dict(self._switches)
        return torch.compile(super().deployed(module), dynamic=options.pop("dynamic", None), options=options)

    def script_device(self, info: DeviceInfo) -> list[str]:
        return [f"device = {self.settings['target']!r}"]

    def script_lines(self, case: Case, tensor: str) -> list[str]:
        if not case.is_quantized:
            return super().script_lines(case, tensor)
        return script.by_autograd(
            as_torch_takes(case), tensor, f"frozen_in_int8(torch.{case.op}, {self._switches})"
        )

    def script_wrapped(self, function: str, case: Case | None = None) -> str:
        return f"{'frozen' if case and _is_frozen(case) else 'compiled'}({function}, {self._switches})"


def _is_frozen(case: Case) -> bool:
    return bool(case.features & {"fused", "quantized"}) and not case.tensors[1:]
