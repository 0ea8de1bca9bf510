"""IREE, from the torch dialect."""

import numpy as np

from sweep.devices import host
from sweep.devices.base import Option, Unavailable
from sweep.devices.call import Array, Call
from sweep.devices.compilers.torch_dialect import FromTorchDialect, torch_module

# The compiler's back end and the runtime's driver.
TARGETS = {
    "llvm-cpu": ("llvm-cpu", "local-sync"),
    "cuda": ("cuda", "cuda"),
    "vulkan": ("vulkan-spirv", "vulkan"),
    "metal": ("metal-spirv", "metal"),
}


def run_on_iree(calls: list[Call], target: str) -> list[Array]:
    from iree import compiler, runtime

    back_end, driver = TARGETS[target]
    flags = ["--iree-input-demote-f64-to-f32=false", "--iree-llvmcpu-target-cpu=host"]
    flags += ["--mlir-disable-threading", "--mlir-print-op-on-diagnostic=false"]
    binary = compiler.compile_str(
        torch_module(calls), input_type="torch", target_backends=[back_end], extra_args=flags
    )
    config = runtime.Config(driver)
    module = runtime.load_vm_module(runtime.VmModule.copy_buffer(config.vm_instance, binary), config)
    kinds = {"float32": "FLOAT_32", "float64": "FLOAT_64", "float16": "FLOAT_16", "bfloat16": "BFLOAT_16"}
    kind, device = getattr(runtime.HalElementType, kinds[calls[0].dtype]), config.device
    place = runtime.MemoryType.DEVICE_LOCAL, runtime.BufferUsage.DEFAULT, device
    results = []
    for number, call in enumerate(calls):
        views = [device.allocator.allocate_buffer_copy(*place, one, kind) for one in call.operands.values()]
        y = module[f"call{number}"](*(runtime.DeviceArray(device, view) for view in views))
        if call.dtype == "bfloat16":  # its bindings give no array of this type, so take the bits
            bits = runtime.HalBufferView(y._buffer_view.get_buffer(), y.shape, runtime.HalElementType.UINT_16)
            y = runtime.DeviceArray(device, bits)
        results.append(np.array(y.to_host()))
    return results


class Iree(FromTorchDialect):
    options = (Option("target", tuple(TARGETS), "llvm-cpu is this CPU"),)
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
            raise Unavailable(f"IREE finds no {target} device; {cure}") from None
        return ("cpu", host.processor()) if target == "llvm-cpu" else (target, name)
