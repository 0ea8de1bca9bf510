from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.mkldnn import to_mkldnn

import sweep
from sweep.cases.importers.live_model import Recorder
from tests.support import cli

FIRST = "conv2d batch=2 in_channels=3 out_channels=4 size=8 kernel=3 padding=1"
SECOND = "conv_transpose2d batch=2 in_channels=4 out_channels=2 size=8 kernel=3 stride=2 output_padding=1"


def decoder():
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4), nn.ReLU(inplace=True)
    return nn.Sequential(*layers, nn.ConvTranspose2d(4, 2, 3, 2, output_padding=1)), torch.randn(2, 3, 8, 8)


def test_a_model_is_captured_and_checked(workdir):
    model, x = decoder()
    with sweep.capture() as cases:
        output = model(x)
        model(x)
    assert cases == [f"{FIRST} grads=weight", f"{SECOND} bias=true"]
    assert torch.equal(output, model(x))
    assert len(cases) == 2
    rows = sweep.run(cases, ["cpu"])
    assert (list(rows.case.unique()[::2]), rows.failed.any()) == (cases, False)
    assert set(rows.fill) == {"integers", "model"}


def test_backward_adds_the_layout_of_the_upstream_gradient():
    model, x = decoder()
    with sweep.capture() as cases:
        model(x).sum().backward()
    assert cases == [f"{FIRST} grads=weight", f"{SECOND} bias=true grad_layout=expanded"]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_functional_calls_dtypes_and_layouts(mode):
    x, w = torch.ones(2, 3, 8, 8), torch.ones(4, 3, 3, 3, requires_grad=True)
    with mode(), sweep.capture() as cases:
        F.conv2d(x.to(memory_format=torch.channels_last), w, padding="same")
        F.conv2d(torch.ones(2, 3, 8, 16)[..., ::2], w, padding=1)
        F.conv1d(x[0, :, 0].double(), w[:, :, 0].double())
        with torch.autocast("cpu", torch.bfloat16):
            F.conv2d(x, w, padding=1)
    assert cases == [
        f"{FIRST} input_layout=channels_last grads=none",
        f"{FIRST} input_layout=strided grads=none",
        "conv1d in_channels=3 out_channels=4 size=8 kernel=3 dtype=float64 grads=none",
        f"{FIRST} dtype=bfloat16 grads=none",
    ]


def test_a_call_that_is_no_case_is_named():
    with pytest.warns(UserWarning, match="sweep.capture") as caught, sweep.capture() as cases:
        F.conv2d(torch.ones(1, 1, 4, 4).long(), torch.ones(1, 1, 3, 3).long())
    assert "the dtype int64" in str(caught[0].message)
    assert cases == []


def test_saved_tensors_are_judged_with_the_results_that_the_model_got(workdir):
    model, x = decoder()
    with sweep.capture(save="layers"):
        model(x).square().mean().backward()
    first, second = sorted(Path("layers").iterdir())
    assert np.array_equal(np.load(first)["grad_weight"], model[0].weight.grad)
    done = cli("case", "--data", second, "-d", "cpu", "--out", "run")
    assert done.returncode == 0
    rows = sweep.load("run")
    assert list(rows.device) == ["cpu"] * 4 + ["file"] * 4
    assert set(rows.status) <= {"exact", "close"}
    with pytest.raises(sweep.BadInput, match="holds captured tensors already"), sweep.capture(save="layers"):
        pass


def recorded(run, folder=None):
    """The lines, and how many convolutions there are and are skipped."""
    with torch.no_grad(), Recorder(lines := [], folder) as recorder:
        run()
    return lines, recorder.imported.counts()["problems"], recorder.imported.counts()["skipped"]


@pytest.mark.filterwarnings("ignore")
def test_the_calls_of_optimized_models_are_read_or_counted(workdir):
    model, x = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4)).eval(), torch.ones(2, 3, 8, 8)
    frozen, opaque = torch.jit.optimize_for_inference(torch.jit.script(model)), to_mkldnn(deepcopy(model))
    assert recorded(lambda: opaque(x.to_mkldnn()), workdir) == ([f"{FIRST} bias=true grads=none"], 1, 0)
    assert np.allclose(np.load("0001_conv2d.npz")["output"], model[0](x).detach(), atol=1e-5)
    assert recorded(lambda: frozen(x)) == ([], 1, 1)
    assert recorded(lambda: F.conv2d(x.long(), model[0].weight.long())) == ([], 1, 1)


@pytest.mark.filterwarnings("ignore")
def test_a_model_under_onednns_graph_fusion_is_counted():
    x = torch.ones(2, 3, 8, 8)
    torch.jit.enable_onednn_fusion(True)
    try:
        fused = torch.jit.freeze(torch.jit.trace(nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU()).eval(), x))
        with torch.no_grad():
            fused(x), fused(x)
        assert recorded(lambda: fused(x)) == ([], 1, 1)
    finally:
        torch.jit.enable_onednn_fusion(False)


def test_fused_calls_keep_their_steps():
    x, w, other = torch.ones(2, 3, 8, 8), torch.ones(4, 3, 3, 3), torch.ones(2, 4, 8, 8)
    fused, arguments = torch.ops.mkldnn._convolution_pointwise, (w, None, [1, 1], [1, 1], [1, 1], 1)

    def run():
        fused(x, *arguments, "hardtanh", [0, 6], "")
        fused.binary(x, other, *arguments, "add", None, "relu", [], None)

    assert recorded(run) == ([f"{FIRST} grads=none post={post}" for post in ("relu6", "add+relu")], 2, 0)
