import gc
import tempfile
import threading
from pathlib import Path

import pytest
import torch
from torch import nn

import sweep

X = torch.linspace(-2, 3, 2 * 3 * 8 * 8).sin().reshape(2, 3, 8, 8)
WRONG_GRADIENT = """
conv2d = F.conv2d

def convolution_backward(*given):
    gx, gw, gb = torch.ops.aten.convolution_backward(*given)
    return gx, gw.flip(-1), gb
"""


class Moody(nn.Module):
    """It stands for any other op that one device gets wrong."""

    def forward(self, x):
        return x if torch.backends.mkldnn.enabled else x * 1.01


def model(*middle):
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), *middle, nn.Conv2d(4, 2, 3)).eval()


def compare(module, devices="cpu", inputs=(X,), **options):
    return sweep.compare(module, inputs, devices, progress=False, **options)


@pytest.fixture(autouse=True)
def scratch(workdir, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(workdir))


def test_gradients_are_compared_only_with_a_loss_and_the_tensors_go_with_the_result(kernel):
    devices = ["cpu", kernel(WRONG_GRADIENT)]
    inference = compare(model(), devices)
    assert (inference.passed, set(inference.rows.tensor), list(inference.rows.layers.unique())) == (
        True,
        {"output"},
        ["0", "2"],
    )
    assert not list(Path().glob("sweep-model-*"))

    training = compare(model(), devices, loss=lambda y: y.square().mean())
    assert "FAILED: kernel.py fails in 2 layers, from 0 on: a bug" in str(training)
    assert "wrong in grad_weight" in str(training)
    assert "gradient of 0.weight" in str(training)
    assert "smallest  conv2d size=1x2 kernel=1x2" in training.explain(budget=5)
    del training
    gc.collect()
    assert not list(Path().glob("sweep-model-*"))


def test_a_difference_outside_the_convolutions_is_located_and_is_no_pass():
    result = compare(model(Moody()), ["cpu", "cpu,onednn=off"])
    assert not result.passed
    assert not result.rows.failed.any()
    assert "INCOMPLETE: the outputs of cpu,onednn=off differ by more than its convolutions" in str(result)
    assert "at the output of '2'" in str(result)


def test_it_follows_the_callers_autocast():
    module = model()
    module[2].weight.data *= 2**18
    with torch.autocast("cpu", torch.float16):
        assert "from 2 on: an overflow of float16" in str(compare(module))


def test_bad_use_gets_one_message_with_the_cure():
    with pytest.raises(sweep.BadInput, match=r"on inputs of shape \[2, 2, 8, 8\] it raises .*; give inputs"):
        compare(model(), inputs=(X[:, :2],))
    module = model()
    module.lock = threading.Lock()
    with pytest.raises(sweep.BadInput, match=r"cannot be sent to a worker .* export it to ONNX"):
        compare(module)
    with pytest.raises(sweep.BadInput, match="give it the form of the outputs"):
        compare(model(), grad_output=torch.ones(3))
    with pytest.raises(TypeError, match="devices"):
        compare(model(), devicez="cpu")
    assert not list(Path().glob("sweep-model-*"))


def test_a_folder_of_captured_tensors_can_be_tried_in_half():
    with sweep.capture(save="tensors"), torch.no_grad():
        model()(X * 1e5)
    rows = sweep.run("tensors", "cpu", set={"dtype": "float16,bfloat16"}, progress=False)
    assert dict(rows.groupby("dtype").failed.any()) == {"float16": True, "bfloat16": False}
    assert set(rows[rows.failed].status) == {"overflow"}
