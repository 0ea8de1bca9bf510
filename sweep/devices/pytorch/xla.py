"""torch-xla, on the CPU or a TPU."""

import contextlib
import ctypes
import dataclasses
import importlib
import importlib.util
import os
import sysconfig
from collections.abc import Iterator, Mapping
from pathlib import Path

from sweep.devices.base import Absent, Option, Reply, ScriptCall, Unavailable
from sweep.devices.isa import ISA
from sweep.devices.pytorch.device import TorchDevice
from sweep.devices.pytorch.gpu import without_starting_cuda
from sweep.model.case import Case
from sweep.model.job import DeviceInfo, Job

_FAST_COMPILE = (
    "--xla_backend_optimization_level=0",
    "--xla_llvm_disable_expensive_passes=true",
    "--xla_cpu_use_fusion_emitters=false",
    "--xla_cpu_parallel_codegen_split_count=1",
)
_INSTALL = 'install it with `pip install ".[xla]"` in a clone of sweep (Linux on x86-64, Python 3.11 to 3.13)'
# The PCI ids by which torch-xla 2.9 knows a TPU. The platform must be settled before that is imported.
_TPU_VENDOR = "0x1ae0"
_TPU_MODELS = {"0x0027", "0x0056", "0x005e", "0x0062", "0x0063", "0x006f", "0x0076"}


class Xla(TorchDevice):
    options = (
        Option("platform", ("auto", "cpu", "tpu"), "auto is a TPU where there is one"),
        Option("compile", ("default", "fast"), "fast skips LLVM's optimisations, so other code is tested"),
        Option(
            "precision", ("highest", "high", "default"), "of float32 on a TPU; lower lets `imprecise` pass"
        ),
        ISA,
    )
    as_deployed, how_to_pin = "precision=default", 'call torch_xla.backends.set_mat_mul_precision("highest")'
    isa_library = "xla"
    pack_size = 512
    takes_twins = True
    case_features = TorchDevice.case_features - {"sampled"}

    @classmethod
    def pack_size_with(cls, options: Mapping[str, str]) -> int:
        # With LLVM's share small, the passes that are quadratic in the size of the graph count for more.
        return 128 if options.get("compile") == "fast" else cls.pack_size

    def load(self) -> None:
        if importlib.util.find_spec("torch_xla") is None:
            raise Absent(f"torch-xla is not installed; {_INSTALL}")
        self._platform = self.settings["platform"]
        if self._platform == "auto":
            self._platform = "tpu" if _has_tpu() else "cpu"
        elif self._platform == "tpu" and not _has_tpu():
            raise Absent("this machine has no TPU; run on a TPU host, or use platform=cpu")
        os.environ["PJRT_DEVICE"] = self._platform.upper()
        if self._platform == "cpu":
            # Stops a cloud metadata look-up that only a TPU needs.
            os.environ["TPU_SKIP_MDS_QUERY"] = "1"
        # A graph comes again only for its twins, at once, so a larger cache would only hold memory.
        os.environ.setdefault("XLA_COMPILATION_CACHE_SIZE", "1")
        if self.settings["compile"] == "fast":
            os.environ["XLA_FLAGS"] = " ".join([os.environ.get("XLA_FLAGS", ""), *_FAST_COMPILE]).strip()
        super().load()
        try:
            with without_starting_cuda():
                _import_torch_xla()
        except ImportError as error:
            raise Unavailable(f"torch-xla cannot be imported ({error}); {_INSTALL}") from None

    def start(self) -> DeviceInfo:
        import torch_xla

        self.configure()
        torch_xla._XLAC._xla_set_mat_mul_precision(self.settings["precision"])
        index = self.target.partition(":")[2]
        if index and int(index) >= torch_xla.device_count():
            raise Absent(f"there is no XLA device {index}; use xla:0 to xla:{torch_xla.device_count() - 1}")
        # This makes an XLA tensor, which must happen before the process's first backward pass.
        info = self.open(torch_xla.device(int(index or 0)))
        on_tpu = self._platform == "tpu"
        return dataclasses.replace(
            info,
            platform=self._platform,
            hardware=torch_xla.core.xla_model.xla_device_kind() if on_tpu else info.hardware,
            versions=info.versions | {"torch-xla": torch_xla.__version__},
            narrow_float32=self.settings["precision"] != "highest",
            compiles_each_call=True,
            narrow_default="a single pass of bfloat16" if on_tpu else "",
            max_processes=1 if on_tpu else None,
        )

    def declines(self, case: Case) -> str | None:
        if self._platform == "tpu" and case.dtype == "float64":
            return "a TPU has no float64 arithmetic"
        return super().declines(case)

    def run(self, jobs: Mapping[int, Job]) -> Iterator[Reply]:
        from sweep.devices.pytorch.xla_graph import run_pack

        return run_pack(jobs, self.device)

    def script_device(self, info: DeviceInfo) -> list[str]:
        variables = {"PJRT_DEVICE": info.platform.upper()} | (
            {"TPU_SKIP_MDS_QUERY": "1"} if info.platform == "cpu" else {}
        )
        return [
            "import os",
            f"os.environ.update({variables})",
            "import torch_xla",
            f"torch_xla._XLAC._xla_set_mat_mul_precision({self.settings['precision']!r})",
            f"device = torch_xla.device({int(self.target.partition(':')[2] or 0)})",
        ]

    def script_further_call(self, name: str, case: Case, tensor: str) -> ScriptCall:
        return super().script_further_call(name, case, tensor)._replace(has_strides=False)

    def script_call(self, case: Case, tensor: str) -> ScriptCall:
        # A fault may lie in any of the results that were compiled together.
        lines = [*self.script_lines(case, tensor), "torch_xla.sync(wait=True)"]
        return ScriptCall(lines, "device", has_strides=False)


def _has_tpu() -> bool:
    return any(
        vendor.read_text().strip() == _TPU_VENDOR
        and vendor.with_name("device").read_text().strip() in _TPU_MODELS
        for vendor in Path("/sys/bus/pci/devices").glob("*/vendor")
    )


def _import_torch_xla() -> None:
    try:
        importlib.import_module("sweep.devices.pytorch.xla_graph")
    except ImportError as error:
        if "libpython" not in str(error):
            raise
        # torch-xla links to libpython, which a Python from uv or conda keeps off the loader's path.
        library = Path(
            sysconfig.get_config_var("LIBDIR"), f"libpython{sysconfig.get_python_version()}.so.1.0"
        )
        with contextlib.suppress(OSError):
            ctypes.CDLL(str(library))
        importlib.import_module("sweep.devices.pytorch.xla_graph")
