"""Any torch device, such as `mps`, run eagerly. The other PyTorch back ends build on it."""

import contextlib
import importlib
import os
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from sweep.devices import host, nvidia, registry
from sweep.devices.base import ON_OFF, Absent, Device, Option, Reply, ScriptCall, Unavailable
from sweep.devices.isa import cap_instructions
from sweep.devices.pytorch import script
from sweep.devices.pytorch.calling import (
    as_torch_takes,
    needs_more_ops,
)
from sweep.devices.pytorch.deployed import TORCH_PADS, TORCH_STEPS
from sweep.devices.pytorch.gpu import is_usable_after, take_gpu, without_starting_cuda
from sweep.devices.pytorch.guard import guarded
from sweep.devices.pytorch.loop import LOOPS
from sweep.model.calls import GUARDED, GUARDED_ALIGNED, TRAINING
from sweep.model.case import Case
from sweep.model.dtypes import FLOAT_DTYPES
from sweep.model.errors import BadInput, quote, suggest
from sweep.model.job import Answer, DeviceInfo, Job
from sweep.model.keys import GRAPH_FEATURES
from sweep.model.steps import features_of_steps

ONEDNN = Option("onednn", ON_OFF, "use oneDNN; off leaves PyTorch's own kernels and NNPACK")
THREADS = Option("threads", ("auto",), "PyTorch's threads; auto is 2, whatever the machine", counts=True)
TF32 = Option("tf32", ON_OFF[::-1], "let float32 multiply in TF32; `imprecise` then passes")
CUDNN = Option("cudnn", ON_OFF, "use cuDNN; off leaves PyTorch's own kernels")
GUARD = Option("guard", ON_OFF[::-1], "catch each access outside the call's own tensors")
OWN_GUARD = Option("guard", ("auto", *ON_OFF), f"{GUARD.help}; auto does so in some of the cases")
# More than one, so that threaded code is tested; fixed, so that results do not follow the machine or --jobs.
AUTO_THREADS = 2
_NOT_OUR_MEMORY = (
    "sweep cannot take the place of this CUDA allocator, so it may miss a write past a result, and an "
    "element that was never written"
)


class TorchDevice(Device):
    # Where a repro script finds the convolution functions.
    script_module = "torch.nn.functional"
    # Whether a plain `cuda` is the lane's own GPU, and not always the first.
    spreads_over_gpus = False
    # Whose switches `isa=` sets.
    isa_library = "torch"
    as_deployed, how_to_pin = "tf32=on", "set torch.backends.cudnn.allow_tf32 = False"
    case_features = (
        GRAPH_FEATURES | features_of_steps([*TORCH_PADS, *TORCH_STEPS]) | {"negative_padding", "sampled"}
    )

    def load(self) -> None:
        cap_instructions(self.isa_library, self.settings)
        # Idle threads that spin would take the cores from the other lanes.
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
        # Without this, the CPU could compute a result that is then credited to the device.
        os.environ.update(PYTORCH_ENABLE_MPS_FALLBACK="0", PYTORCH_ENABLE_XPU_FALLBACK="0")
        try:
            for module in ("eager", "eager_pack", "sampled"):
                importlib.import_module(f"sweep.devices.pytorch.{module}")
        except ImportError as error:
            raise (Absent if error.name == "torch" else Unavailable)(
                f"torch cannot be imported ({error}); install it with `pip install torch`"
            ) from None
        # The first backward pass imports this, which takes longer than the rest of a fresh process's start.
        with contextlib.suppress(ImportError), without_starting_cuda():
            importlib.import_module("torch.fx.experimental.symbolic_shapes")

    def start(self) -> DeviceInfo:
        self.configure()
        return self.open(self.target)

    @property
    def _threads(self) -> int:
        threads = self.settings.get(THREADS.name, THREADS.default)
        return int(threads) if threads.isdecimal() else AUTO_THREADS

    @property
    def _is_guarded(self) -> bool:
        return self.settings.get(GUARD.name) == "on"

    def configure(self) -> None:
        """Set PyTorch's global switches."""
        import torch

        if CUDNN.name in self.settings:
            torch.backends.cudnn.enabled = self.settings[CUDNN.name] == "on"
        torch.set_num_threads(self._threads)
        torch.backends.mkldnn.enabled = self.settings.get(ONEDNN.name) != "off"  # type: ignore[assignment]
        tf32 = self.settings.get(TF32.name) == "on"
        with warnings.catch_warnings():
            # Unlike their successors, these switches leave both generations of the interface readable.
            warnings.simplefilter("ignore")
            torch.backends.cudnn.allow_tf32 = tf32
            # A fork of a test may have a lower precision than TF32 selected.
            if not (tf32 and torch.backends.cuda.matmul.allow_tf32):
                torch.backends.cuda.matmul.allow_tf32 = tf32

    def open(self, name: Any) -> DeviceInfo:
        """Take hold of a torch device and find out which dtypes it holds."""
        import torch

        from sweep.devices.pytorch.fresh_memory import own_the_memory, prepare_allocator

        try:
            self.device = torch.device(name)
        except (RuntimeError, TypeError):
            cure = suggest(name, [*registry.named_back_ends(), "mps", "xpu"])
            raise BadInput(f"{quote(name)} is not a device that sweep or torch knows; {cure}") from None
        if self._is_guarded and self.device.type != "cpu":
            raise BadInput("guard=on needs tensors on the CPU; use compute-sanitizer with --in-process")
        versions = {"torch": str(torch.__version__)}
        # From the build's summary, which every release of torch has.
        capability = re.search(r"CPU capability usage: (.+)", torch.__config__.show())
        # oneDNN picks its own, and each library has its own switch to lower it.
        by_onednn = self.settings.get(ONEDNN.name) == "on" and host.onednn_instruction_set()
        instructions = by_onednn or (capability and capability[1])
        hardware = host.processor() + (f" ({instructions})" if instructions else "")
        of_a_gpu: dict[str, Any] = {}
        if self.device.type == "cuda":
            prepare_allocator()
            spread = self.spreads_over_gpus and self.device.index is None
            hardware, processes = take_gpu(self.device.index or 0, spread)
            versions |= {"cuda": str(torch.version.cuda or torch.version.hip)}
            versions |= {"cudnn": str(torch.backends.cudnn.version())}
            remarks = () if own_the_memory(self.device) else (_NOT_OUR_MEMORY,)
            of_a_gpu = {"max_processes": processes, "is_per_gpu": bool(processes), "remarks": remarks}
            has_tf32 = not torch.version.hip and torch.cuda.get_device_capability() >= nvidia.FIRST_WITH_TF32
            of_a_gpu["narrow_default"] = "TF32" if has_tf32 and TF32.name in self.settings else ""
        self._refusals = {dtype: why for dtype in FLOAT_DTYPES if (why := self._refusal(dtype))}
        if "float32" in self._refusals:
            why = self._refusals["float32"]
            raise Absent(f"{why}; use a machine and a build of torch that have {self.device.type}")
        narrow = self.settings.get(TF32.name) == "on"
        guards_some = self.settings.get(GUARD.name) == "auto" and self.device.type == "cpu"
        calls = (TRAINING, GUARDED) if guards_some else (TRAINING,)
        return self.info(self.device.type, hardware, versions, narrow_float32=narrow, calls=calls, **of_a_gpu)

    def replies(self, pack: Sequence[Job]) -> Iterator[Reply]:
        from sweep.devices.pytorch.fresh_memory import despite_the_allocator

        return despite_the_allocator(partial(super().replies, pack), self.survives)

    def survives(self, error: BaseException) -> bool:
        # Elsewhere a fresh worker is cheap, and clears whatever the error left behind.
        return self.device.type == "cuda" and is_usable_after(error, self.device)

    def declines(self, case: Case) -> str | None:
        if self._is_guarded and case.source.sampled:
            return "guard=on takes no sampled case"
        return self._refusals.get(case.dtype)

    def run(self, jobs: Mapping[int, Job]) -> Iterator[Reply]:
        from sweep.devices.pytorch.eager_pack import run_pack
        from sweep.devices.pytorch.sampled import run_sampled

        others = {index: job for index, job in jobs.items() if not job.case.source.sampled}
        for index in jobs.keys() - others.keys():
            yield index, {"output": run_sampled(jobs[index], self.device)}
        if self.packs_in_turn and len(others) > 1:
            yield from run_pack(others, self.device)
        else:
            yield from ((index, answers) for index, job in others.items() for answers in self.run_job(job))

    def run_job(self, job: Job) -> Iterator[dict[str, Answer]]:
        return self.run_by(job)

    def run_by(self, job: Job, *functions: Any) -> Iterator[dict[str, Answer]]:
        """Runs the job with a forward, a backward and a refusal, which are PyTorch's own unless given."""
        from sweep.devices.pytorch import eager

        run = partial(eager.run_job, job, self.device, *functions)
        is_guarded = job.call in (GUARDED, GUARDED_ALIGNED) or (self._is_guarded and not job.call)
        return guarded(job, run) if is_guarded else run()

    def deployed(self, module: Any) -> Any:
        """A module that is on the device already, as a user would run it there."""
        import torch

        # By default only convolutions use TF32.
        torch.backends.cuda.matmul.allow_tf32 = False
        return module

    def script_setup(self, info: DeviceInfo) -> list[str]:
        lines = host.script_environment(info.flags, self.settings)
        lines += ["import torch", "", *script.switches(self.settings, self._threads)]
        return [*lines, *self.script_device(info)]

    def script_device(self, info: DeviceInfo) -> list[str]:
        """The lines that set `device`."""
        return [f"device = {self.target!r}"]

    def script_call(self, case: Case, tensor: str) -> ScriptCall:
        if self._is_guarded:
            return self.script_further_call(GUARDED, case, tensor)
        return ScriptCall(self.script_lines(case, tensor), "device")

    def script_further_call(self, name: str, case: Case, tensor: str) -> ScriptCall:
        if name in (GUARDED, GUARDED_ALIGNED):
            lines = script.under_guard(case, self.script_lines(case, tensor), name == GUARDED_ALIGNED)
            return ScriptCall(lines, "device")
        if name not in LOOPS:
            return self.script_call(case, tensor)
        return ScriptCall([*self.script_convolve(case), *script.in_a_loop(name, case, tensor)], "device")

    def script_convolve(self, case: Case) -> list[str]:
        """The lines that define `convolve`, a function of the input, weight and bias."""
        return script.as_a_function(self.script_lines(replace(case, grads="none"), "output"))

    def script_lines(self, case: Case, tensor: str) -> list[str]:
        function = f"{self.script_module}.{case.op}"
        function = f"as_deployed({function})" if needs_more_ops(case) else function
        return script.by_autograd(as_torch_takes(case), tensor, self.script_wrapped(function, case))

    def script_wrapped(self, function: str, case: Case | None = None) -> str:
        """The expression for a convolution function as this device runs it."""
        return function

    def script_expression(self) -> str:
        function = self.script_wrapped(f"getattr({self.script_module}, op_of(call))")
        return f"run_on_torch(call, {function}, device)"

    def _refusal(self, dtype: str) -> str | None:
        import torch

        try:
            torch.zeros(1, dtype=getattr(torch, dtype), device="cpu").to(self.device).cpu()
        except Exception as error:
            # A device that is out of memory must not pass for one that lacks a dtype.
            if dtype != "float32" and not isinstance(error, TypeError | NotImplementedError):
                raise
            first_sentence = str(error).strip().partition("\n")[0].partition(". ")[0]
            return f"{self.device.type} cannot hold {dtype}: {first_sentence}"
        return None
