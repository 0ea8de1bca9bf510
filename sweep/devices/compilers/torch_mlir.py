"""torch-mlir: its lowering to linalg, run as plain loops by MLIR's execution engine."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from sweep.devices.base import Option
from sweep.devices.call import Array, Call, narrow
from sweep.devices.compilers.torch_dialect import FromTorchDialect, torch_module

TO_LLVM = """
    func.func(refback-generalize-tensor-pad, refback-generalize-tensor-concat, linalg-generalize-named-ops),
    convert-shape-to-std, func.func(tm-tensor-bufferize),
    one-shot-bufferize{copy-before-write bufferize-function-boundaries
        function-boundary-type-conversion=identity-layout-map},
    func.func(refback-munge-memref-copy, tm-tensor-to-loops, convert-linalg-to-loops),
    buffer-deallocation-pipeline, convert-bufferization-to-memref,
    func.func(llvm-request-c-wrappers), expand-strided-metadata, lower-affine, convert-scf-to-cf,
    func.func(arith-emulate-unsupported-floats{source-types=bf16 target-type=f32}),
    func.func(arith-expand{include-bf16}), convert-math-to-llvm, convert-math-to-libm,
    finalize-memref-to-llvm, convert-arith-to-llvm,
    convert-func-to-llvm, convert-cf-to-llvm, convert-ub-to-llvm, reconcile-unrealized-casts
"""


def round_to_bfloat16(value: float) -> float:
    """LLVM may call this part of MLIR's runtime, which the wheel lacks. The result is in the low bits."""
    return float(narrow(np.array([value]), "bfloat16").astype(np.uint32).view(np.float32)[0])


def run_on_torch_mlir(calls: list[Call], gradients: str, twins: Sequence[Call] = ()) -> list[Array]:
    from torch_mlir import execution_engine, ir, passmanager, runtime
    from torch_mlir.dialects import torch

    legal = "{backend-legal-ops=aten.convolution_backward}" if gradients == "direct" else ""
    to_linalg = f"torchdynamo-export-to-torch-backend-pipeline{legal}"
    to_linalg += ", torch-backend-to-linalg-on-tensors-backend-pipeline"
    with ir.Context() as context:
        context.enable_multithreading(False)
        torch.register_dialect(context)
        module = ir.Module.parse(torch_module(calls))
        passmanager.PassManager.parse(f"builtin.module({to_linalg})").run(module.operation)
        ranks = {op.name.value: op.type.results[0].rank for op in module.body.operations}
        passmanager.PassManager.parse(f"builtin.module({TO_LLVM})").run(module.operation)
        engine = execution_engine.ExecutionEngine(module)
        rounding = ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_float)(round_to_bfloat16)
        engine.raw_register_runtime("__truncsfbf2", ctypes.cast(rounding, ctypes.c_void_p))

    results = []
    for number, call in (*enumerate(calls), *enumerate(twins)):
        kind = call.operands["x"].dtype
        bits = np.dtype(f"i{kind.itemsize}")
        element: Any = np.ctypeslib.as_ctypes_type(bits)
        y = runtime.make_nd_memref_descriptor(ranks[f"call{number}"], element)()
        feed = [runtime.get_ranked_memref_descriptor(array.view(bits)) for array in call.operands.values()]
        engine.invoke(f"call{number}", *(ctypes.pointer(ctypes.pointer(one)) for one in [y, *feed]))
        empty = np.zeros(tuple(y.shape), kind) if 0 in y.shape else None
        results.append(runtime.ranked_memref_to_numpy([y]).copy().view(kind) if empty is None else empty)
        ctypes.CDLL(None).free(ctypes.c_void_p(y.allocated))
    return results


class TorchMlir(FromTorchDialect):
    options = (
        Option("gradients", ("rewritten", "direct"), "as other torch ops, or lowered to linalg directly"),
    )
    packages = {"torch_mlir.execution_engine": "torch-mlir"}
    compute = run_on_torch_mlir
