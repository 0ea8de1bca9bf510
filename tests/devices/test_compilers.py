import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import sweep
from sweep.devices.calls import call_of
from sweep.devices.compilers.torch_dialect import torch_function
from sweep.devices.spec import parse_devices
from sweep.judge.operands import make_job
from sweep.model.line import parse_line
from tests.support import ROOT, cli, environment, needs, sizes, statuses, write_cases

MODULES = {"tvm": "tvm", "torch-mlir": "torch_mlir", "iree": "iree", "jax": "jax", "inductor": "setuptools"}
GOOD = "conv2d in_channels=2 out_channels=3 size=5x4 kernel=2"


def documented_bugs(device):
    rows = [line.split(" | ") for line in (ROOT / "docs" / "bugs.md").read_text().splitlines()]
    return [row[3].strip("` |") for row in rows if len(row) == 4 and f"`{device}`" in row[0]]


@pytest.mark.parametrize("device", [pytest.param(name, marks=needs(MODULES[name])) for name in MODULES])
def test_each_documented_bug_shows_is_known_and_spares_its_pack(workdir, device):
    lines = documented_bugs(device)
    assert lines
    option = ",compile=fast" * (device == "inductor")
    rows = sweep.run([GOOD, *lines], [device + option], known="upstream")
    assert list(rows[rows.known].case.unique()) == [parse_line(line).line for line in lines]
    assert not rows.failed.any()
    assert statuses(rows, case=GOOD) == ["exact"] * 3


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
    rows = sweep.run([depthwise, f"{depthwise} dilation=2", GOOD], ["tvm,gradients=topi"])
    assert statuses(rows) == ["exact"] * 3 + ["exact", "unsupported", "unsupported"] * 2


@pytest.mark.parametrize(
    ("device", "line"),
    [
        pytest.param(
            "onnxruntime", "conv_transpose1d size=3 kernel=2 dilation=2 output_padding=1", marks=needs("onnx")
        ),
        pytest.param(
            "tvm", "conv_transpose1d size=3 kernel=2 dilation=2 output_padding=1", marks=needs("tvm")
        ),
        pytest.param("tvm", "conv2d size=3 kernel=2 dtype=bfloat16", marks=needs("tvm")),
        pytest.param("tvm", "conv1d size=3 kernel=2", marks=needs("tvm")),
        pytest.param("torch-mlir", "conv_transpose2d size=3 kernel=2", marks=needs("torch_mlir")),
    ],
)
def test_a_declared_limit_is_the_librarys_own(device, line):
    case = parse_line(line)
    tensor = "output" if any(case.output_padding) else "grad_input"
    assert parse_devices([device])[0].device().limit(call_of(make_job(case), tensor))
    script = f"""if True:
        from sweep.devices import calls, spec
        from sweep.judge.operands import make_job
        from sweep.model.line import parse_line
        device = spec.parse_devices([{device!r}])[0].device()
        device.load()
        print("loaded")
        type(device).compute([calls.call_of(make_job(parse_line({line!r})), {tensor!r})], **device.settings)
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=environment())
    assert (done.stdout, done.returncode) == ("loaded\n", 1)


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
