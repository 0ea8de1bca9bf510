import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings

import sweep
from sweep.devices.backward.device import job_of
from sweep.devices.backward.recipe import decomposed
from sweep.devices.runtime import call_of
from sweep.devices.spec import parse_devices
from sweep.judge.operands import make_job
from sweep.judge.reference import Expected
from sweep.model.line import why_invalid
from tests.support import ROOT, cli, needs, run_on_integers, sizes, statuses, valid_cases, write_cases

pytestmark = pytest.mark.slow

NAIVE = f"backward={ROOT / 'examples' / 'naive_backward.py'}:convolution_backward"
LAYER = "conv2d batch=2 in_channels=2 out_channels=3 size=7x6 kernel=3x2 bias=true"


@settings(max_examples=400)
@given(valid_cases)
def test_the_recipe_gives_every_gradient_from_one_valid_plain_convolution(case):
    def convolve(call):
        inner = job_of(call)
        assert (why_invalid(inner.case), inner.case.transposed, inner.case.grads) == (None, False, "none")
        return Expected(inner, "output").values

    job = make_job(replace(case, dtype="float64"))
    for tensor in case.tensors[1:]:
        assert np.array_equal(decomposed(call_of(job, tensor), convolve), Expected(job, tensor).values)


def test_the_convolutions_of_a_rewrite_run_on_the_device(kernel):
    # Right on the layer itself, whose kernel is 3x2, and wrong on the larger ones of its weight gradient.
    source = """
        FORWARD_ONLY = True
        def conv2d(x, w, *rest, **named):
            return F.conv2d(x, w, *rest, **named).detach() + (w.shape[-1] > 2)
    """
    name = kernel(source)
    rows = run_on_integers([LAYER], [name, f"{name},backward=decomposed", f"{name},{NAIVE}", f"cpu,{NAIVE}"])
    assert rows.groupby("device", sort=False).status.agg(list).tolist() == [
        ["exact", "unsupported", "unsupported", "unsupported"],
        ["exact", "exact", "wrong", "wrong"],
        ["exact", "exact", "wrong", "exact"],
        ["exact"] * 4,
    ]


def test_what_a_function_may_call_and_how_it_may_fail(kernel):
    source = """
        def backward(gy, x, w, *rest):
            if x.shape[-1] == 5:
                raise ValueError("five")
            if x.shape[-1] == 6:
                torch.mkldnn_convolution(x, w, None, [0, 0], [1, 1], [1, 1], 1)
            with torch.inference_mode():
                F.conv_transpose2d(gy, w)
            if x.shape[-1] == 7:
                x.zero_()
            return torch.ops.aten.convolution_backward(gy, x, w, *rest)
    """
    name = kernel(source)
    rows = sweep.run(sizes(4, 5, 6, 7), [f"cpu,backward={name}:backward"], out="run")
    assert statuses(rows, tensor="output") == ["exact"] * 4
    assert statuses(rows, tensor="grad_weight") == ["exact", "error", "unsupported", "wrong"]
    assert rows.message[4].startswith("ValueError: five (kernel.py, line")
    (device,) = json.loads(Path("run/manifest.json").read_text())["devices"]
    assert list(device["files"]) == ["backward:kernel.py"]


@needs("onnxruntime")
def test_explain_finds_where_the_naive_rewrite_holds(workdir):
    grid = """
        [[grid]]
        op = "conv2d"
        size = [7, 8, 9]
        kernel = [2, 3]
        dilation = [1, 2, 3]
        grads = "input"
    """
    Path("grid.toml").write_text(grid)
    # With its other bugs in reach, the rule would depend on how many probes fit in the time.
    source = (ROOT / "examples" / "naive_backward.py").read_text()
    source = source.replace("if transposed or", "if transposed or max(*stride, groups) > 1 or")
    naive = workdir / "naive.py"
    naive.write_text(source)
    device = f"onnxruntime,backward={naive}:convolution_backward"
    assert cli("run", "grid.toml", "-d", device, "--out", "run").returncode == 1
    assert cli("explain", "run", "--budget", 8).returncode == 0
    findings = json.loads(Path("run/findings.json").read_text())
    assert "dilation" in findings[0]["rule"]
    assert all(finding["repro_fails"] for finding in findings)
    script = Path("run", findings[0]["repro"])
    assert "import sweep" not in script.read_text()
    assert "from sweep" not in script.read_text()
    mended = source.replace("padding=full", "padding=full, dilation=dilation")
    mended = mended.replace("k - 1 - p for k, p in zip(", "d * (k - 1) - p for d, k, p in zip(dilation, ")
    Path("mended.py").write_text(mended)
    script.write_text(script.read_text().replace(str(naive), "mended.py"))
    assert subprocess.run([sys.executable, script], capture_output=True).returncode == 0


@needs("openvino")
def test_the_rewrite_in_openvinos_wheel(workdir):
    function = "openvino.frontend.pytorch.torchdynamo.decompositions:convolution_backward"
    lines = [f"conv2d size={size} kernel=3 stride=2 grads=input" for size in (7, 8)] + [LAYER]
    rows = run_on_integers(lines, [f"cpu,backward={function}"])
    assert statuses(rows, tensor="grad_input") == ["wrong_shape", "exact", "exact"]
    assert statuses(rows, tensor="grad_weight") == statuses(rows, tensor="grad_bias") == ["wrong_shape"]


def test_the_default_is_left_out_of_the_label_and_a_file_is_found_from_the_configs_folder():
    own, by_file = parse_devices(["cpu,backward=own", "cpu,backward=naive_backward.py:f"], ROOT / "examples")
    assert (own.label, by_file.label) == ("cpu", "cpu,backward=naive_backward.py:f")
    assert by_file.argument == f"cpu,backward={ROOT}/examples/naive_backward.py:f"


@pytest.mark.parametrize(
    ("value", "code", "message"),
    [
        ("decomposd", 2, "use own, decomposed, MODULE:FUNCTION or FILE.py:FUNCTION"),
        ("absent.py:f", 2, "there is no file"),
        ("json:lods", 2, "did you mean 'loads'"),
        ("no_such_module:f", 3, "install its package"),
    ],
)
def test_a_bad_value_is_named_with_its_cure(workdir, value, code, message):
    done = cli("run", write_cases(sizes(4)), "-d", f"cpu,backward={value}")
    assert done.returncode == code
    assert message in done.stderr
