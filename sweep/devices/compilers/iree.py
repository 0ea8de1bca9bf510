"""IREE, from the torch dialect."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sweep.devices import host
from sweep.devices.base import Absent, Option
from sweep.devices.call import Array, Call
from sweep.devices.compilers.torch_dialect import FromTorchDialect, torch_module
from sweep.devices.isa import ISA
from sweep.devices.nvidia import ask_driver

# The compiler's back end and the runtime's driver.
TARGETS = {
    "llvm-cpu": ("llvm-cpu", "local-sync"),
    "cuda": ("cuda", "cuda"),
    "vulkan": ("vulkan-spirv", "vulkan"),
    "metal": ("metal-spirv", "metal"),
}
# IREE 3.14 knows no sm_90 or sm_100. The driver compiles an older one's code for any newer GPU.
CUDA_ARCHITECTURES = (60, 61, 70, 75, 80, 86, 87, 89, 120, 121)


def cuda_architecture(major: int, minor: int) -> str:
    return f"sm_{max((one for one in CUDA_ARCHITECTURES if one <= 10 * major + minor), default=60)}"


def fetch(device: Any, y: Any, dtype: str) -> Array:
    """Copies through a host buffer, since IREE's own `to_host` takes no bfloat16 and fails on Vulkan."""
    from iree import runtime

    result = np.empty(y.shape, np.uint16 if dtype == "bfloat16" else dtype)
    if result.size:
        usage = int(runtime.BufferUsage.TRANSFER_TARGET) | int(runtime.BufferUsage.MAPPING_SCOPED)
        place = int(runtime.MemoryType.HOST_LOCAL) | int(runtime.MemoryType.DEVICE_VISIBLE)
        source = y._buffer_view.get_buffer()
        on_host, done = (
            device.allocator.allocate_buffer(place, usage, source.byte_length()),
            device.create_semaphore(0),
        )
        device.queue_copy(source, on_host, [], [(done, 1)])
        runtime.HalFence.create_at(done, 1).wait()
        result[...] = on_host.map().asarray(result.shape, result.dtype)
    return result


def run_on_iree(
    calls: list[Call], target: str, isa: str = "native", twins: Sequence[Call] = ()
) -> list[Array]:
    from iree import compiler, runtime

    back_end, driver = TARGETS[target]
    cpu = {"native": "host", "avx512": "x86-64-v4", "avx2": "x86-64-v3", "sse41": "penryn"}[isa]
    flags = ["--iree-input-demote-f64-to-f32=false", f"--iree-llvmcpu-target-cpu={cpu}"]
    flags += ["--mlir-disable-threading", "--mlir-print-op-on-diagnostic=false"]
    if target == "cuda" and (gpu := ask_driver()):  # or it compiles for sm_60, which has no tensor cores
        flags.append(f"--iree-cuda-target={cuda_architecture(*gpu.capability)}")
    binary = compiler.compile_str(
        torch_module(calls), input_type="torch", target_backends=[back_end], extra_args=flags
    )
    config = runtime.Config(driver)
    module = runtime.load_vm_module(runtime.VmModule.copy_buffer(config.vm_instance, binary), config)
    kinds = {"float32": "FLOAT_32", "float64": "FLOAT_64", "float16": "FLOAT_16", "bfloat16": "BFLOAT_16"}
    kind, device = getattr(runtime.HalElementType, kinds[calls[0].dtype]), config.device
    place = runtime.MemoryType.DEVICE_LOCAL, runtime.BufferUsage.DEFAULT, device
    names = {int(getattr(runtime.HalElementType, one)): name for name, one in kinds.items()}
    results = []
    for number, call in (*enumerate(calls), *enumerate(twins)):
        views = [device.allocator.allocate_buffer_copy(*place, one, kind) for one in call.operands.values()]
        y = module[f"call{number}"](*(runtime.DeviceArray(device, view) for view in views))
        results.append(fetch(device, y, names[y._buffer_view.element_type]))
    return results


class Iree(FromTorchDialect):
    options = (Option("target", tuple(TARGETS), "llvm-cpu is this CPU"), ISA)
    packages = {"iree.compiler": "iree-base-compiler", "iree.runtime": "iree-base-runtime"}
    compute = run_on_iree
    pack_size = 8

    def hardware(self) -> tuple[str, str]:
        from iree import runtime

        target = self.settings["target"]
        try:
            name = runtime.get_driver(TARGETS[target][1]).query_available_devices()[0]["name"]
        except (RuntimeError, ValueError, IndexError):
            cure = "install its driver, or use target=llvm-cpu"
            raise Absent(f"IREE finds no {target} device; {cure}") from None
        return ("cpu", host.processor()) if target == "llvm-cpu" else (target, name)

    def limit(self, call: Call) -> str | None:
        if call.dtype == "float64" and self.settings["target"] in ("vulkan", "metal"):
            return f"IREE has no float64 on {self.settings['target']}"
        if call.dtype == "float64" and "gelu" in call.post:
            return "IREE has no erf in float64"
        return super().limit(call)
