"""What can be told of the GPU's path without one, and a few tests that need one."""

import subprocess
import sys

import pytest
import torch

import sweep
from sweep.devices import nvidia
from sweep.devices.compilers.iree import CUDA_ARCHITECTURES, cuda_architecture
from sweep.devices.pytorch import eager
from sweep.devices.pytorch.gpu import is_usable_after
from sweep.devices.pytorch.profiling import kernels_by_range
from sweep.model.job import DeviceInfo
from sweep.runner.site import Demand
from tests.support import ROOT, cli, environment, needs, needs_cuda, program, run_on_integers, statuses

GIB = 2**30
# Every way of PyTorch's to ask about a GPU goes through one of these two.
TEMPLATE = """
import os, sys, torch
from sweep.devices.spec import parse_devices
torch._C._cuda_getDeviceCount = torch._C._cuda_init = lambda: os._exit(7)
for spec in parse_devices(sys.argv[1:]):
    spec.device().load()
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "devices",
    [
        pytest.param(["cuda", "inductor,target=cuda"], marks=needs("setuptools")),
        pytest.param([f"cuda,backward={ROOT}/examples/naive_backward.py:convolution_backward"]),
        pytest.param(["xla"], marks=needs("torch_xla")),
        pytest.param(["torchax,target=cuda"], marks=needs("torchax")),
    ],
)
def test_no_template_starts_cuda(devices):
    done = subprocess.run([sys.executable, "-c", TEMPLATE, *devices], env=environment(), capture_output=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("memory", "exclusive", "devices", "lanes"),
    [
        (80, False, 1, 8),
        (80, False, 2, 4),
        (8, False, 1, 2),
        (2, False, 1, 1),
        (80, True, 1, 1),
        (80, True, 2, 1),
    ],
)
def test_lanes_follow_the_gpus_memory_and_mode(monkeypatch, memory, exclusive, devices, lanes):
    monkeypatch.setattr(nvidia, "ask_driver", lambda _: nvidia.Gpu("a GPU", (9, 0), memory * GIB, exclusive))
    infos = [DeviceInfo("cuda", "a GPU", {}, max_processes=nvidia.processes_on())] * devices
    assert Demand().lanes(infos, 64, 512 * GIB) == Demand(jobs=16).lanes(infos, 64, 512 * GIB) == lanes


@pytest.mark.parametrize(
    ("error", "is_harmless"),
    [
        (torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB"), True),
        (RuntimeError("cuDNN error: CUDNN_STATUS_NOT_SUPPORTED"), True),
        (RuntimeError("CUDA error: an illegal memory access was encountered"), False),
        (RuntimeError("CUDA error: device-side assert triggered"), False),
        (RuntimeError("CUDA error: unspecified launch failure"), False),
    ],
)
def test_only_an_error_that_poisons_the_context_needs_a_fresh_worker(error, is_harmless):
    assert is_usable_after(error, "cpu") == is_harmless


def test_a_kernel_belongs_to_the_call_that_launched_it_however_late_it_runs():
    def launch(number, at, name):
        arguments = {"args": {"correlation": number}}
        return [
            {"cat": "cuda_runtime", "ts": at, **arguments},
            {"cat": "kernel", "ts": 90 + at, "name": name, **arguments},
        ]

    events = [
        {"cat": "user_annotation", "name": "forward", "ts": 0, "dur": 10},
        {"cat": "user_annotation", "name": "backward", "ts": 20, "dur": 100},
        *launch(1, 2, "void cudnn::winograd_nonfused::winogradForwardData4x4<float, float>(Params<float>)"),
        *launch(2, 3, "void at::native::vectorized_elementwise_kernel<4, Fill>(int)"),
        *launch(3, 15, "between_the_calls"),
        *launch(4, 21, "void cutlass::Kernel<cutlass_tensorop_s1688dgrad>(Params)"),
        *launch(5, 22, "sm90_xmma_wgrad"),
    ]
    assert kernels_by_range(events) == {
        "forward": "cudnn::winograd_nonfused::winogradForwardData4x4",
        "backward": "cutlass::Kernel<cutlass_tensorop_s1688dgrad>; sm90_xmma_wgrad",
    }


def test_what_mps_lacks_is_a_limit_and_any_other_error_is_not():
    refusal = RuntimeError("ConvTranspose 3D with BF16 or FP16 types is not supported on MPS")
    assert eager.unsupported(refusal).status == "unsupported"
    with pytest.raises(RuntimeError, match="out of memory"):
        eager.unsupported(RuntimeError("MPS backend out of memory"))


@pytest.mark.slow
@needs("iree")
def test_iree_compiles_for_the_nearest_architecture_that_it_knows():
    from iree import compiler

    assert [cuda_architecture(*one) for one in [(7, 5), (8, 9), (9, 0), (12, 0)]] == [
        "sm_75",
        "sm_89",
        "sm_89",
        "sm_120",
    ]
    source = "func.func @f(%x: T) -> T { %y = arith.negf %x : T return %y : T }".replace("T", "tensor<4xf32>")
    for number in CUDA_ARCHITECTURES:
        assert compiler.compile_str(
            source, target_backends=["cuda"], extra_args=[f"--iree-cuda-target=sm_{number}"]
        )


@pytest.mark.slow
@needs("iree")
def test_iree_runs_on_vulkan_and_has_no_float64_there(workdir):
    program("vulkaninfo")
    line = "conv2d in_channels=2 out_channels=3 size=5x4 kernel=2"
    rows = run_on_integers([line, f"{line} dtype=float64"], "iree,target=vulkan")
    assert set(rows.platform) == {"vulkan"}
    assert statuses(rows) == ["exact"] * 3 + ["unsupported"] * 3


@needs_cuda
def test_the_driver_says_what_pytorch_says():
    gpu, theirs = nvidia.ask_driver(), torch.cuda.get_device_properties(0)
    assert (gpu.name, gpu.capability) == (theirs.name, (theirs.major, theirs.minor))
    assert gpu.memory == pytest.approx(theirs.total_memory, rel=0.05)


@needs_cuda
def test_the_kernels_of_backward_are_named_too(workdir):
    rows = sweep.run(["conv2d batch=8 in_channels=64 out_channels=64 size=14 kernel=3"], "cuda")
    assert rows.kernel.str.startswith("Cudnn: ").all()
    assert rows.kernel[0] != rows.kernel[1]


@needs_cuda
def test_cuda_passes_the_hardware_test(workdir):
    done = cli("selftest", "-d", "cuda", "--hardware", "--sample", 200)
    assert done.returncode == 0, done.stdout
    assert "device-side assert" in done.stdout
