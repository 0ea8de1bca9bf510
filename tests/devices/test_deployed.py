import json
import os
import runpy
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import sweep
from sweep.devices.spec import parse_devices
from sweep.model.job import DeviceInfo
from sweep.model.line import parse_line
from sweep.model.verdict import Status
from sweep.runner.orders import LaneSetup
from sweep.triage.inquiry import Evidence
from sweep.triage.repro import write_script
from sweep.triage.rules import Rule
from sweep.triage.trial import Signature, Trial
from tests.stored_runs import invoke
from tests.support import ROOT, needs, run_on_integers, statuses

LAYER = "conv2d in_channels=4 out_channels=8 size=6x5 kernel=3 stride=2 bias=true"
FUSED = f"{LAYER} padding=1 padding_after=0x1 pre=pad post=batchnorm+add+relu6"
INT8 = f"{LAYER} padding=same_lower dtype=uint8 scales=channel zero_point=3 pre=relu post=add+relu"
CURVED = f"{LAYER} padding=2 pre=reflect post=silu+add+gelu"
EXAMPLE = ROOT / "examples" / "fused_kernel.py"


@pytest.mark.slow
@needs("onnxruntime")
@needs("openvino")
def test_deployed_meets_the_libraries_bugs_and_nothing_else(workdir):
    devices = ["cpu,engine=onednn", "cpu,engine=qnnpack", "onnxruntime", "openvino,int8=qlinear"]
    rows = sweep.run("deployed", devices, sample=220, out="run")
    assert not rows.failed.any(), rows[rows.failed][["device", "case", "message"]].to_string()
    met = " ".join(rows[rows.known].message)
    for words in ("mixes up the weights", "QNNPACK", "with a dilation", "with a stored 0", "along the input"):
        assert words in met
    # Right values from a float kernel say nothing of the integer one.
    int8 = rows[rows.dtype.str.contains("int8") & rows.status.isin(["exact", "close"])]
    assert int8[int8.device == "onnxruntime"].kernel.str.contains("QLinearConv").all()
    assert int8[int8.device == devices[-1]].kernel.str.contains("[iu]8$", case=False).all()
    assert set(int8.device) == set(devices)
    assert set(rows[rows.message.str.contains("ran it in float")].device) == set(devices[2:])
    assert rows.kernel.str.contains("FusedConv").any()


def test_a_file_gets_only_the_features_that_it_names(kernel):
    lines = [FUSED.replace(" padding_after=0x1", ""), INT8.replace("same_lower", "1"), FUSED, INT8]
    rows = run_on_integers(lines, [EXAMPLE], progress=False)
    assert statuses(rows) == ["exact"] * 2 + ["unsupported"] * 2
    with pytest.raises(sweep.BadInput, match="did you mean 'quantized'"):
        run_on_integers(lines, [kernel('CASE_FEATURES = ["quantised"]\nconv2d = F.conv2d')], progress=False)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "device", ["cpu,engine=qnnpack", pytest.param("onnxruntime", marks=needs("onnxruntime"))]
)
@pytest.mark.parametrize(
    "line",
    [
        FUSED,
        f"{FUSED} fill=normal",
        INT8,
        f"{LAYER} dtype=uint8 fill=normal",
        CURVED,
        f"{CURVED} dtype=uint8",
    ],
)
def test_a_script_passes_on_the_library_and_fails_on_a_wrong_result(workdir, device, line):
    (spec,) = parse_devices([device])
    evidence = Evidence(Trial(parse_line(line), "output", Signature(Status.WRONG, "")), "", Rule(()))
    script = write_script(evidence, spec, DeviceInfo("cpu", "", {}), None, LaneSetup([spec], {}))
    # It runs in this process, whose memory must stay as it is.
    text = script.text.replace("ctypes.CDLL(None).mallopt", "print")
    assert "sweep" not in text
    np.savez("repro.npz", **script.arrays)
    Path("repro.py").write_text(text)
    runpy.run_path("repro.py")
    Path("repro.py").write_text(text.replace("wrong = ~", "actual.flat[-1] += 1.5\nwrong = ~"))
    with pytest.raises(SystemExit, match=r"1 of [0-9]+ elements are wrong"):
        runpy.run_path("repro.py")


@pytest.mark.slow
def test_explain_tells_the_fusion_from_the_convolution_and_names_the_layers(workdir):
    lines = [
        f"{FUSED}  # layers: stem, layer4.0.conv2",
        f"{LAYER} post=relu",
        f"{LAYER} dtype=uint8 post=add",
    ]
    rows = sweep.run(lines, "planted:bias_not_folded", out="run")
    assert set(rows[rows.failed].layers) == {"stem, layer4.0.conv2"}
    assert "output of layer stem, layer4.0.conv2 is wrong" in invoke("show", "run").stdout
    assert "layers    stem, layer4.0.conv2" in invoke("explain", "run", "--budget", 10).stdout
    (finding,) = json.loads(Path("run/findings.json").read_text())
    assert finding["minimal_case"] == "conv2d size=1 kernel=1 bias=true post=batchnorm"
    assert {"bias", "batchnorm in post"} <= set(finding["rule"].split(" and "))
    assert finding["notes"][0].startswith("The bug is in the fusion")
    assert finding["repro_fails"]
    assert set(sweep.run([f"{LAYER}  # layers: a"], "cpu", set={"stride": 1}).layers) == {"a"}


@pytest.mark.slow
@needs("openvino")
def test_openvinos_huge_kernel_never_fails_a_run_whether_it_raises_or_fills_the_memory(workdir, request):
    # It passes on one core, which is all that a test has under xdist.
    if hasattr(os, "sched_setaffinity"):
        request.addfinalizer(partial(os.sched_setaffinity, 0, os.sched_getaffinity(0)))
        os.sched_setaffinity(0, os.sched_getaffinity(os.getppid()))
    line = "conv2d in_channels=2 out_channels=2 size=131 kernel=128 groups=2"
    rows = run_on_integers([line], ["openvino"], known="upstream").set_index("tensor")
    assert not rows.failed.any()
    assert rows.status["output"] == "exact"
    gradient = rows.loc["grad_input"]
    if gradient.status == "exact":
        pytest.skip("OpenVINO's bug does not show on this processor")
    assert gradient.message.startswith("known: OpenVINO runs out of memory")
