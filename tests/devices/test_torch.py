import importlib.util
import json
import platform
import re
import warnings
from pathlib import Path

import pytest
import torch

import sweep
from sweep.devices.pytorch.deployed import on_engine
from sweep.model.job import DeviceInfo
from tests.support import (
    ROOT,
    cli,
    environment,
    install_entry_point,
    install_mine,
    run_on_integers,
    sizes,
    statuses,
    write_cases,
)

pytestmark = pytest.mark.slow

NO_ALARM = "calibration"


def test_pytorch_in_float32_raises_no_false_alarm(workdir):
    rows = sweep.run(NO_ALARM, ["cpu", "cpu,onednn=off,threads=1"], sample=300, set={"dtype": "float32"})
    assert set(statuses(rows, known=False)) == {"exact", "close"}
    kernels = rows.dropna(subset="kernel").groupby("device").kernel.agg(set)
    assert ("Mkldnn" in kernels["cpu"]) == torch.backends.mkldnn.is_available()
    assert not any("Mkldnn" in kernel for kernel in kernels["cpu,onednn=off,threads=1"])


def test_a_kernel_that_rounds_once_passes_strictly_in_every_dtype(workdir):
    rows = sweep.run(NO_ALARM, [ROOT / "examples" / "round_once.py"], sample=300, strict=True)
    assert (rows.dtype.nunique(), rows.fill.nunique()) == (4, 5)
    assert set(rows.status) == {"exact", "close"}


@pytest.mark.filterwarnings("ignore")
def test_other_ranks_named_padding_and_empty_batches_on_a_plain_torch_device(workdir):
    lines = [
        "conv1d in_channels=2 size=9 kernel=4 padding=same",
        "conv2d size=5 kernel=2x3 padding=valid bias=true batch=0",
        "conv3d out_channels=2 size=3x4x5 kernel=2 stride=1x2x1 input_layout=channels_last",
        "conv_transpose1d size=4 kernel=3 stride=2",
        "conv_transpose3d size=2 kernel=2x1x3 dilation=2 output_padding=1",
    ]
    assert statuses(run_on_integers(lines, ["cpu:0"])) == ["exact"] * 16


def test_a_named_device_that_is_absent_stops_the_run_before_any_work(workdir):
    done = cli("run", write_cases(sizes(4)), "-d", "cpu,cuda:99,meta")
    assert done.returncode == 3
    assert "cuda:99 is not available" in done.stderr
    assert "meta is not available" in done.stderr
    assert not Path("results").exists()


def test_a_misspelt_device_is_bad_input(workdir):
    done = cli("run", write_cases(sizes(4)), "-d", "cdua")
    assert done.returncode == 2
    assert "did you mean 'cuda'" in done.stderr


def test_default_devices_leave_out_the_absent_ones_and_say_so(workdir):
    done = cli("run", write_cases(sizes(4)), "--out", "run", env=environment(CUDA_VISIBLE_DEVICES=""))
    assert done.returncode == 0
    assert "cuda is absent" in done.stdout
    manifest = json.loads(Path("run/manifest.json").read_text())
    present = ["cpu", "xla"] if importlib.util.find_spec("torch_xla") else ["cpu"]
    assert [device["label"] for device in manifest["devices"]] == present


def test_a_package_adds_a_device_through_the_entry_point(workdir):
    install_entry_point("mine", "plugin:Mine")
    Path("plugin.py").write_text(
        "from sweep.devices.pytorch.device import TorchDevice\n"
        "class Mine(TorchDevice):\n"
        "    def start(self):\n"
        "        return self.open('cpu')\n"
    )
    done = cli("case", *sizes(4), "-d", "mine", env=environment(PYTHONPATH=f"{ROOT}:{workdir}"))
    assert done.returncode == 0
    assert "mine: correct" in done.stdout


@pytest.mark.parametrize("on", [False, True])
def test_the_cuda_options_reach_pytorchs_switches(on, monkeypatch):
    from sweep.devices.pytorch.cuda import Cuda

    for switch in ("enabled", "benchmark", "deterministic"):
        monkeypatch.setattr(torch.backends.cudnn, switch, not on)
    Cuda("cuda", {option.name: "on" if on else "off" for option in Cuda.options}).configure()
    cudnn = torch.backends.cudnn
    assert (cudnn.enabled, cudnn.benchmark, cudnn.deterministic) == (on, on, on)
    assert (
        (cudnn.conv.fp32_precision == "tf32") == (torch.backends.cuda.matmul.fp32_precision == "tf32") == on
    )


def test_inductor_and_its_scripts_can_do_without_cudnn(monkeypatch):
    from sweep.devices.pytorch.inductor import Inductor

    monkeypatch.setattr(torch.backends.cudnn, "enabled", True)
    (device := Inductor("inductor", {"cudnn": "off"})).configure()
    assert not torch.backends.cudnn.enabled
    assert "torch.backends.cudnn.enabled = False" in device.script_setup(DeviceInfo("cuda", "", {}))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the switch is for x86")
@pytest.mark.parametrize("cap", ["sse41", "AVX512_CORE_AMX"])
def test_the_manifest_has_the_instruction_set_that_onednn_really_used(workdir, cap):
    switches = {"ONEDNN_MAX_CPU_ISA": cap, "MIOPEN_FIND_MODE": "1", "ZE_AFFINITY_MASK": "0"}
    switches |= {"TORCH_CUDNN_USE_HEURISTIC_MODE_B": "1", "CUDNN_ERRATA_JSON_FILE": "errata.json"}
    line = "conv2d batch=2 in_channels=8 out_channels=8 size=9 kernel=3 fill=integers"
    done = cli("case", line, "-d", "cpu", "--out", "run", env=environment(**switches, ONEDNN_VERBOSE="1"))
    (device,) = json.loads(Path("run/manifest.json").read_text())["devices"]
    used = re.sub("[-.]", "", re.search(r"isa:Intel ([\w.-]+)", done.stderr)[1])
    assert device["hardware"].endswith(f"({'AVX512' if used.startswith('AVX10') else used})")
    assert switches.items() <= device["flags"].items()


@pytest.mark.parametrize(
    "removal",
    [
        "del torch._make_per_tensor_quantized_tensor, torch.backends.quantized",
        "torch._make_per_tensor_quantized_tensor = lambda *_: torch.empty(-1)",
    ],
)
def test_int8_is_unsupported_once_pytorch_has_no_quantized_tensors(workdir, monkeypatch, removal):
    source = f"""
from sweep.devices.pytorch.cpu import Cpu
class Mine(Cpu):
    def load(self):
        super().load()
        self.target = 'cpu'
        import torch
        {removal}
"""
    install_mine(source, monkeypatch)
    (line,) = sizes(5)
    rows = sweep.run([f"{line} dtype=uint8 grads=none", f"{line} grads=none"], "mine")
    assert statuses(rows) == ["unsupported", "exact"]
    assert "has no quantized tensors" in rows.message[0]


def test_pytorchs_warning_of_their_removal_is_not_shown(recwarn):
    on_engine("default")
    warnings.warn(
        "torch.quantize_per_channel and other quantized tensor creation functions that produce tensors with "
        "dtype torch.quint8, torch.qint8, and torch.qint32 are deprecated and will be removed",
        stacklevel=1,
    )
    assert not recwarn
