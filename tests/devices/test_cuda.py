"""The device `cuda`, on a GPU or on the simulated driver."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch

import sweep
from sweep.devices import nvidia
from sweep.devices.pytorch.gpu import is_usable_after
from tests.simulated_cuda import SWITCH, is_simulated
from tests.support import cli, environment, run_on_integers, sizes, statuses

pytestmark = [pytest.mark.cuda, pytest.mark.slow]
simulated = pytest.mark.simulated

ON_CUDA = 'DEVICE = "cuda"\n'
# Its results fill whole blocks of 512 bytes, so that PyTorch's allocator leaves no slack behind them.
WHOLE_BLOCKS = "conv2d in_channels=128 out_channels=128 size=2 kernel=1 bias=true"


@pytest.fixture
def plant(workdir, monkeypatch):
    return lambda faults: monkeypatch.setenv(SWITCH, faults)


def remarks():
    (device,) = json.loads(Path("run/manifest.json").read_text())["devices"]
    return " ".join(device["remarks"])


def test_the_driver_says_what_pytorch_says():
    gpu, theirs = nvidia.ask_driver(), torch.cuda.get_device_properties(0)
    assert (gpu.name, gpu.capability) == (theirs.name, (theirs.major, theirs.minor))
    assert gpu.memory == pytest.approx(theirs.total_memory, rel=0.05)


def test_cuda_passes_quick(workdir):
    rows = sweep.run("quick", ["cuda"], out="run")
    assert set(rows.platform) == {"cuda"}
    assert set(rows.status) <= {"exact", "close", "imprecise"}
    assert not rows.failed.any()
    assert "allocator" not in remarks()


def test_cuda_passes_a_part_of_deployed(workdir):
    rows = sweep.run("deployed", ["cuda"], sample=80, where="dtype not in [int8, uint8]")
    assert set(rows.status) <= {"exact", "close", "imprecise"}


def test_its_options_pass_a_part_of_quick(workdir):
    devices = ["cuda:0,cudnn=off", "cuda,benchmark=on,deterministic=on"]
    rows = sweep.run("quick", devices, sample=40)
    assert not rows.failed.any()
    by_cudnn = rows.kernel.str.startswith("Cudnn").groupby(rows.device, observed=True).any()
    assert dict(by_cudnn) == dict(zip(devices, (False, True), strict=True))


def test_cuda_passes_the_hardware_test(workdir):
    done = cli("selftest", "-d", "cuda", "--hardware", "--sample", 8)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "a crash costs only its own case (error: " in done.stdout
    assert "device-side assert" in done.stdout
    assert "a hang costs only its own case (timeout: " in done.stdout


def test_tf32_is_off_unless_asked_for(workdir):
    if torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("this GPU has no TF32")
    line = "conv2d batch=8 in_channels=64 out_channels=64 size=16 kernel=3 fill=normal grads=none"
    rows = sweep.run([line], ["cuda", "cuda,tf32=on"])
    assert set(statuses(rows, device="cuda")) <= {"exact", "close"}
    assert "imprecise" in statuses(rows, device="cuda,tf32=on")
    assert not rows.failed.any()


@simulated
@pytest.mark.parametrize(("fault", "words"), [("overrun", "past the end of"), ("unwritten", "")])
def test_a_fault_of_memory_shows_in_every_tensor(plant, fault, words):
    plant(fault)
    # The last element may be a NaN by right, or be cropped from the gradient of a padded input.
    where = "batch > 0 and fill != nonfinite and padding_mode != same"
    rows = sweep.run("quick", ["cuda"], sample=96, where=where)
    assert len(rows) > 300
    assert set(rows.status) == {"wrong"}
    assert rows.message.str.contains(words).all()


@pytest.mark.parametrize(
    ("offset", "words"), [("y.numel()", "past the end of output"), ("-1", "before the start of output")]
)
def test_a_write_beside_the_output_convicts_only_its_own_case(kernel, offset, words):
    source = f"""
        import ctypes
        torch.cuda.init()
        def conv2d(x, *rest, **named):
            y = torch.conv2d(x, *rest, **named)
            if x.shape[-1] == 2:
                ctypes.CDLL(None).cudaMemsetAsync(ctypes.c_void_p(y.data_ptr() + 4 * {offset}), 0, 4, None)
            return y
    """
    rows = run_on_integers(
        [WHOLE_BLOCKS, *sizes(5)], [kernel(ON_CUDA + textwrap.dedent(source))], set={"grads": "none"}
    )
    assert statuses(rows) == ["wrong", "exact"]
    assert rows.cause[0] == "stray_write"
    assert rows.message[0].endswith(words)


@simulated
def test_inductor_has_margins_too(plant):
    plant("overrun")
    lines = [f"conv2d in_channels=2 size={size} kernel=3 grads=none" for size in (5, 6)]
    rows = run_on_integers(lines, ["inductor,target=cuda,compile=fast"], jobs=1)
    assert list(rows.cause) == ["stray_write"] * 2


@simulated
def test_a_stray_write_is_explained_with_a_script_that_shows_it(plant):
    plant("overrun")
    run_on_integers([f"{WHOLE_BLOCKS} post=relu grads=none"], ["cuda"], out="run")
    done = cli("explain", "run", "--budget", 3)
    assert "a write outside the call's own tensors" in done.stdout, done.stdout + done.stderr
    (finding,) = json.loads(Path("run/findings.json").read_text())
    assert finding["repro_fails"]


def test_an_output_that_was_never_written_shows(kernel):
    source = "def conv2d(x, w, *rest, **named): return x.new_empty(1, 1, x.shape[-1] - 2, x.shape[-1] - 2)"
    rows = sweep.run(sizes(9), [kernel(ON_CUDA + source)], set={"grads": "none"})
    assert "never written" in rows.message[0]


def test_a_kernel_may_keep_blocks_take_many_raise_and_ask_for_pytorchs_allocator(kernel):
    source = """
        kept = []
        def conv2d(x, *rest, **named):
            size = x.shape[-1]
            kept.append(torch.full([64], float(len(kept)), device="cuda"))
            assert [one.cpu()[0].item() for one in kept] == list(range(len(kept)))
            if size == 5:
                [x.new_empty(1).numel() for _ in range(1100)]
            if size == 6:
                x.clone() + declines()
            if size == 7:
                torch.cuda.memory_allocated()
            if size == 8:
                x = torch.compile(lambda x: (x + x, print(end=""), x.clone())[2], backend="eager")(x)
            return torch.conv2d(x, *rest, **named)
        def declines():
            raise NotImplementedError("not this one")
    """
    rows = run_on_integers(
        sizes(*range(4, 10)), [kernel(ON_CUDA + textwrap.dedent(source))], set={"grads": "none"}, jobs=1
    )
    assert statuses(rows) == ["exact", "exact", "unsupported", "exact", "exact", "exact"], list(rows.message)


def test_a_kernel_that_captures_a_graph_keeps_pytorchs_allocator_from_then_on(kernel):
    source = """
        import contextlib
        def conv2d(x, *rest, **named):
            if x.shape[-1] == 5:
                with contextlib.suppress(RuntimeError):  # the default stream cannot be captured
                    torch.cuda.CUDAGraph().capture_begin()
            assert torch.cuda.get_allocator_backend() == ("pluggable" if x.shape[-1] == 4 else "native")
            return torch.conv2d(x, *rest, **named)
    """
    rows = sweep.run(sizes(4, 5, 6), [kernel(ON_CUDA + textwrap.dedent(source))], jobs=1)
    assert set(rows.status) == {"exact"}, list(rows.message)


def test_the_allocator_gives_freed_blocks_back():
    source = """
        import torch
        from sweep.devices.pytorch.allocator import make_allocator
        allocator, device = make_allocator(), torch.device("cuda")
        torch.cuda.init()
        with allocator.in_use():
            for _ in range(40):
                kept = torch.empty(2**25, dtype=torch.uint8, device=device)
        print(torch.cuda.max_memory_allocated() // 2**25, torch.cuda.memory_allocated() // 2**25)
    """
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(source)], env=environment(), capture_output=True, text=True
    )
    most, left = map(int, done.stdout.split())
    assert (most < 16, left) == (True, 1)


def test_a_run_says_so_where_it_cannot_own_the_memory(workdir, monkeypatch):
    monkeypatch.setenv("PYTORCH_NO_CUDA_MEMORY_CACHING", "1")
    assert not sweep.run(sizes(5), ["cuda"], out="run").failed.any()
    assert "may miss a write past a result" in remarks()


@simulated
@pytest.mark.parametrize(
    ("code", "is_harmless"), [(2, True), (9, True), (700, False), (710, False), (719, False)]
)
def test_only_an_error_that_spoils_the_context_needs_a_fresh_worker(code, is_harmless):
    from tests.simulated_cuda.kernels import fail_with

    torch.cuda.init()
    fail_with(code, is_sticky=False)
    with pytest.raises(RuntimeError, match="device-side assertions") as caught:
        torch.cuda.synchronize()
    assert is_usable_after(caught.value, "cuda") == is_harmless


def test_the_kernels_of_backward_are_named_too(plant):
    if is_simulated():
        plant("cupti")
    lines = [f"conv2d batch=2 in_channels=8 out_channels=8 size={size} kernel=3" for size in range(4, 36)]
    rows = sweep.run(lines, ["cuda"], out="run")
    assert rows.kernel.str.startswith("Cudnn: ").all()
    assert rows.kernel[0] != rows.kernel[1]
    assert not remarks()


@simulated
@pytest.mark.parametrize(("fault", "remark"), [("", "needs CUPTI"), ("no_start", "crashed as it started")])
def test_a_profiler_that_does_not_work_is_mentioned(plant, fault, remark):
    plant(fault)
    assert set(sweep.run(sizes(5), ["cuda"], out="run").kernel) == {"Cudnn"}
    assert remark in remarks()


@simulated
@pytest.mark.parametrize("fault", ["profiler", "profiled"])
def test_a_crash_of_the_profiler_is_not_the_convolutions(plant, fault):
    plant(f"cupti,{fault}")
    rows = sweep.run(sizes(*range(4, 70)), ["cuda"], jobs=1, set={"grads": "none"})
    assert set(rows.status) == {"exact"}
    assert rows.message.str.contains("the profiler crashed").sum() == 1
    assert (rows.kernel.iloc[0], rows.kernel.iloc[-1]) == ("Cudnn: fprop", "Cudnn")


@simulated
@pytest.mark.parametrize("fault", ["crash", "crash_once"])
def test_a_crash_of_the_convolution_is_not_the_profilers(plant, fault):
    plant(f"cupti,{fault}")
    rows = sweep.run(sizes(8, 9, 10), ["cuda"], jobs=1, set={"grads": "none"})
    assert statuses(rows) == ["exact", "crash", "exact"]
    assert rows.kernel[2] == "Cudnn: fprop"


@pytest.mark.fresh_processes
def test_no_worker_imports_dynamo_for_the_profiler(workdir):
    source = """
        import sys
        from sweep.devices.spec import parse_devices
        from sweep.judge.operands import make_job
        from sweep.model.line import parse_line
        device = parse_devices(["cuda"])[0].device()
        device.load()
        loaded = set(sys.modules)
        device.start()
        assert len(list(device.replies([make_job(parse_line("conv2d size=4 kernel=2"))]))) == 2
        sys.exit(" ".join({"torch._dynamo", "torch._inductor"} & set(sys.modules) - loaded) or 0)
    """
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(source)],
        env=environment(**{SWITCH: "cupti"}),
        capture_output=True,
    )
    assert done.returncode == 0, done.stderr
