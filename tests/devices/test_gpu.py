"""What can be told of the GPU's path with no driver at all."""

import subprocess
import sys

import pytest

from sweep.devices import nvidia
from sweep.devices.compilers.iree import CUDA_ARCHITECTURES, cuda_architecture
from sweep.devices.pytorch import eager
from sweep.devices.pytorch.profiling import kernel_name, kernels_by_range
from sweep.model.job import DeviceInfo
from sweep.runner.site import Demand
from tests.support import ROOT, environment, needs, program, run_on_integers, statuses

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


def test_a_kernel_belongs_to_the_call_that_launched_it_however_late_it_runs():
    def launch(number, at, name):
        arguments = {"args": {"correlation": number}}
        return [
            {"cat": "cuda_runtime", "name": "cudaLaunchKernel", "ts": at, **arguments},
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
        launch(6, 23, "never recorded")[0],
    ]
    assert kernels_by_range(events) == {
        "forward": "cudnn::winograd_nonfused::winogradForwardData4x4",
        "backward": "cutlass::Kernel<cutlass_tensorop_s1688dgrad>; sm90_xmma_wgrad; "
        "a kernel that the profiler lost",
    }


@pytest.mark.parametrize(
    ("signature", "name"),
    [
        (
            "std::enable_if<!(false), void>::type internal::gemvx::kernel<int, float, "
            "cublasGemvParamsEx<int, cublasGemvTensor<float const> > >(cublasGemvParamsEx<int, float>)",
            "internal::gemvx::kernel",
        ),
        (
            "void at::native::(anonymous namespace)::conv_depthwise2d_forward_kernel<3, float, int>(int)",
            "at::native::conv_depthwise2d_forward_kernel",
        ),
        (
            "void cudnn::cnn::wgrad_alg1_engine<float, 128, (cudnnKernelDataType_t)0>(int)",
            "cudnn::cnn::wgrad_alg1_engine",
        ),
        ("cudnn::ops::scalePackedTensor_kernel(long, float*)", "cudnn::ops::scalePackedTensor_kernel"),
        (
            "_ZN17cutlass__5x_cudnn6KernelINS_4conv6kernel23ImplicitGemmConvolutionINS1_11threadblock22Implicit",
            "cutlass__5x_cudnn::Kernel",
        ),
        (
            "_ZN7cutlass6KernelI27cutlass_tensorop_s1688fpropEEvNT_6ParamsE",
            "cutlass::Kernel<cutlass_tensorop_s1688fprop>",
        ),
        (
            "_5x_cudnn_ampere_scudnn_128x64_relu_interior_nn_v1",
            "_5x_cudnn_ampere_scudnn_128x64_relu_interior_nn_v1",
        ),
    ],
)
def test_a_kernels_name_is_cut_out_of_its_signature(signature, name):
    assert kernel_name(signature) == name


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
