import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import sweep
from sweep.devices.call import narrow, widen
from sweep.devices.compilers.torch_dialect import torch_function
from sweep.devices.runtime import call_of
from sweep.devices.spec import parse_devices
from sweep.judge.operands import make_job
from sweep.model.job import count_poison
from sweep.model.line import parse_line
from sweep.model.twins import naming_its_fill
from tests.support import (
    ROOT,
    cli,
    environment,
    needs,
    rules_for,
    run_on_integers,
    shows_its_bug,
    sizes,
    statuses,
    write_cases,
)

pytestmark = pytest.mark.slow

MODULES = {
    "tvm": "tvm",
    "torch-mlir": "torch_mlir",
    "iree": "iree",
    "jax": "jax",
    "torchax": "torchax",
    "inductor": "setuptools",
    "xla": "torch_xla",
}
GOOD = "conv2d in_channels=2 out_channels=3 size=5x4 kernel=2"


@pytest.mark.parametrize("device", [pytest.param(name, marks=needs(MODULES[name])) for name in MODULES])
def test_each_rules_example_shows_its_bug_and_spares_its_pack(workdir, device):
    # Inductor's share of oneDNN's bugs is slow to show, and is tested on cpu.
    rules = [one for one in rules_for(device) if not one.cured_by and "target=" not in one.device[0]]
    # Each of its examples takes many seconds to compile, so two stand for all.
    rules = rules[:2] if device == "inductor" else rules
    lines = list(dict.fromkeys(naming_its_fill(line) for one in rules for line in one.examples))
    lines = [line + "  # all calls" * (device == "xla" and "1d" in line) for line in lines]
    rows = sweep.run(
        write_cases([naming_its_fill(GOOD), *lines]),
        [device + ",compile=fast" * (device == "inductor")],
        known="upstream",
    )
    assert not rows.failed.any()
    assert statuses(rows, case=GOOD) == ["exact"] * 3
    assert [one.reason for one in rules if not shows_its_bug(one, rows)] == []


@needs("tvm")
def test_a_script_shows_a_compilers_bug_with_only_its_library(workdir):
    sweep.run(["conv2d size=3x1 kernel=2x1 dilation=2x1 grads=input"], ["tvm"], out="run")
    assert cli("explain", "run", "--budget", 1).returncode == 0
    (finding,) = json.loads(Path("run/findings.json").read_text())
    assert finding["repro_fails"]
    text = Path("run", finding["repro"]).read_text()
    imports = set(re.findall(r"^ *(?:from|import) (\w+)", text, re.MULTILINE))
    assert imports - sys.stdlib_module_names == {"numpy", "ml_dtypes", "tvm"}


@needs("tvm")
def test_topis_depthwise_kernels(workdir):
    depthwise = (
        "conv2d batch=2 in_channels=3 out_channels=6 size=8x7 kernel=3x2 stride=2x1 padding=1x0 groups=3"
    )
    rows = run_on_integers([depthwise, f"{depthwise} dilation=2", GOOD], ["tvm,gradients=topi"])
    assert statuses(rows) == ["exact"] * 3 + ["exact", "unsupported", "unsupported"] * 2


OVERHANG = "conv_transpose1d size=3 kernel=2 dilation=2 output_padding=1"


@pytest.mark.parametrize(
    ("device", "line", "refusal"),
    [
        ("tvm", OVERHANG, "ValueError: Conv1dTranspose expects the output padding less than the strides"),
        ("tvm", "conv2d size=3 kernel=2 dtype=bfloat16", "Only Tensors of floating point dtype"),
        ("tvm", "conv1d size=3 kernel=2", "FPrimalGradient has not been registered for relax.nn.conv1d"),
        (
            "torch-mlir",
            "conv_transpose2d size=3 kernel=2",
            "failed to legalize operation 'torch.aten.convolution_backward'",
        ),
    ],
)
@needs("tvm")
@needs("torch_mlir")
def test_a_declared_limit_is_the_librarys_own(device, line, refusal):
    case = parse_line(line)
    tensor = "output" if any(case.output_padding) else "grad_input"
    assert parse_devices([device])[0].device().limit(call_of(make_job(case), tensor))
    script = f"""if True:
        from sweep.devices import spec
        from sweep.devices.runtime import call_of
        from sweep.judge.operands import make_job
        from sweep.model.line import parse_line
        device = spec.parse_devices([{device!r}])[0].device()
        device.load()
        type(device).compute([call_of(make_job(parse_line({line!r})), {tensor!r})], **device.settings)
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=environment())
    assert (done.returncode, refusal in done.stderr) == (1, True), done.stderr


@needs("onnxruntime")
def test_onnxruntime_gets_an_overhanging_case_and_only_its_own_refusal_is_a_limit(workdir):
    assert (
        not parse_devices(["onnxruntime"])[0]
        .device()
        .limit(call_of(make_job(parse_line(OVERHANG)), "output"))
    )
    rows = run_on_integers([GOOD, OVERHANG], ["onnxruntime"], set={"grads": "none"})
    assert statuses(rows) == ["exact", "unsupported"]


def test_a_release_that_is_too_old_is_absent_and_names_the_one_it_needs(workdir):
    for package, version in {"onnxruntime": "1.22.1", "openvino": "2024.2.0", "apache_tvm": "0.25.0"}.items():
        Path(f"{package}-{version}.dist-info").mkdir()
        Path(f"{package}-{version}.dist-info/METADATA").write_text(f"Name: {package}\nVersion: {version}\n")
    done = cli(
        "run",
        "-d",
        "onnxruntime,openvino,tvm",
        "--sample",
        1,
        env=environment(PYTHONPATH=f"{ROOT}:{workdir}"),
    )
    assert done.returncode == 3
    assert re.findall(r"too old for sweep; install (\S+) or newer", done.stderr) == ["1.23", "2025.0", "0.26"]


def test_narrowing_to_bfloat16_keeps_every_nan():
    nans = np.uint32([0x7FFFFFFF, 0xFFFFFFFF, 0x7F800001, 0x7FC00000, 0xFF808000]).view(np.float32)
    assert np.isnan(widen(narrow(nans, "bfloat16"))).all()
    assert count_poison(widen(narrow(nans, "bfloat16"))) == 1
    assert list(widen(narrow(np.float32([np.inf, 257, 259]), "bfloat16"))) == [np.inf, 256, 260]


@needs("torch_mlir")
@pytest.mark.parametrize("tensor", ["output", "grad_weight"])
def test_the_torch_dialect_text_is_what_the_importer_makes(tensor):
    from torch_mlir import fx, ir, passmanager

    case = parse_line(
        "conv2d in_channels=4 out_channels=6 size=9x8 kernel=3x2 stride=2x1 padding=1x2 dilation=1x3 groups=2"
    )
    call, numbers = call_of(make_job(case), tensor), ([2, 1], [1, 2], [1, 3], False, [0, 0], 2)

    class Layer(torch.nn.Module):
        def forward(self, x, w, gy=None):
            if gy is None:
                return torch.ops.aten.convolution(x, w, None, *numbers)
            return torch.ops.aten.convolution_backward(gy, x, w, [0], *numbers, [False, True, False])[1]

    def lowered(module):
        pipeline = "torchdynamo-export-to-torch-backend-pipeline{backend-legal-ops=aten.convolution_backward}"
        pipeline += ", torch-backend-to-linalg-on-tensors-backend-pipeline"
        passmanager.PassManager.parse(f"builtin.module({pipeline})", module.context).run(module.operation)
        return str(module)

    theirs = fx.export_and_import(Layer(), *map(torch.tensor, call.operands.values()))
    ours = ir.Module.parse(torch_function("main", call), theirs.context)
    assert lowered(ours) == lowered(theirs)


def test_an_absent_library_or_target_is_listed_with_its_cure(workdir):
    Path("openvino.py").write_text("raise ImportError('no such module')")
    devices = "openvino,onnxruntime,target=nowhere,jax,target=nowhere,tvm,target=metal,iree,target=metal"
    done = cli("devices", "-d", devices, env=environment(PYTHONPATH=f"{ROOT}:{workdir}"))
    assert 'pip install ".[openvino]"' in done.stdout
    assert done.stdout.count(": not available: ") == 5


@needs("setuptools")
def test_inductor_never_passes_in_eager_mode_and_leaves_no_cache(workdir):
    Path("tmp").mkdir()
    env = environment(
        TMPDIR=str(workdir / "tmp"), TORCHINDUCTOR_CACHE_DIR=str(workdir / "cache"), TORCHDYNAMO_DISABLE="1"
    )
    done = cli("run", write_cases(sizes(4, 5)), "-d", "inductor,compile=fast", env=env)
    assert done.returncode == 3
    assert "torch.compile is switched off" in done.stdout
    assert not list(Path("tmp").iterdir())
    assert not Path("cache").exists()
