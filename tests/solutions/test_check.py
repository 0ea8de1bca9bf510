import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn

import sweep
from tests.support import cli

pytestmark = pytest.mark.slow

MODULE = """
import torch
import torch.nn.functional as F

class {name}(torch.nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.conv = torch.nn.Conv2d(channels, 4, 3)
        {built}

    def unfolded(self, x, weight):
        y = weight.flatten(1) @ F.unfold(x, 3) + self.conv.bias[:, None]
        return y.unflatten(2, (x.shape[2] - 2, x.shape[3] - 2))

    def forward(self, x):
        {before}
        return F.gelu({convolved}) * 0.5{after}
"""
INPUTS = "def get_init_inputs(): return [3]\ndef get_inputs(): return [torch.rand(2, 3, 10, 10)]\n"
UNFOLDED = "self.unfolded(x, self.conv.weight)"


def write(path, name="ModelNew", convolved=UNFOLDED, built="", before="", after=""):
    Path(path).parent.mkdir(exist_ok=True)
    parts = {"convolved": convolved, "built": built, "before": before, "after": after}
    Path(path).write_text(MODULE.format(name=name, **parts) + INPUTS * (name == "Model"))
    return path


@pytest.fixture
def problem(workdir):
    return write("problem.py", "Model", "self.conv(x)")


def test_a_folder_of_solutions_that_all_pass_allclose_is_sorted_into_right_and_wrong(problem):
    write("all/right.py")
    write("all/lazy.py", convolved="self.conv(x)", before="assert x.shape == (2, 3, 10, 10)")
    packed = "self.packed = self.conv.weight.detach().clone()"
    write("all/packed.py", convolved="self.unfolded(x, self.packed)", built=packed)
    write("all/signs.py", before="x = x.clamp(min=0)")
    write("all/tail.py", after=" * (torch.arange(x.shape[3] - 2) < x.shape[3] // 2 * 2 - 2)")
    write("all/writes.py", after=" + 0 * x.data.add_(1).sum()")
    done = cli("check", problem, "all", "--format", "json", "--out", "runs")
    found = {Path(one["solution"]).stem: one for one in json.loads(done.stdout)}
    assert done.returncode == 1
    assert {name for name, one in found.items() if one["verdict"] == "PASSED"} == {"right", "lazy", "packed"}
    assert {name for name, one in found.items() if one["verdict"] == "FAILED"} == {"signs", "tail", "writes"}
    assert {name for name, one in found.items() if one["specialised"]} == {"lazy"}
    assert {name for name, one in found.items() if one["uses_torch_convolution"]} == {"lazy"}
    assert found["right"]["has_gradients"]
    assert sweep.load("runs/signs").failed.any()

    (script,) = Path("runs/signs/repro").glob("*.py")
    shown = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert (shown.returncode, "BUG" in shown.stderr) == (1, True)
    assert subprocess.run([sys.executable, script, "all/right.py"], capture_output=True).returncode == 0


def test_bad_use_gets_one_message_with_the_cure_and_ends_no_other_check(problem):
    write("all/unnamed.py", name="Mine")
    write("all/raises.py", built="raise KeyError('tile')")
    write("all/tuple.py", after=", x")
    write("all/gpu.py", built="raise RuntimeError('Found no NVIDIA driver on your system')")
    done = cli("check", problem, "all", "--format", "json")
    said = {
        Path(one["solution"]).stem: f"{one['verdict']} {one['reason']}" for one in json.loads(done.stdout)
    }
    assert "defines no ModelNew" in said["unnamed"]
    assert "ModelNew(*get_init_inputs()) raises KeyError" in said["raises"]
    assert said["gpu"].startswith("INCOMPLETE all/gpu.py needs a GPU")
    assert said["tuple"].startswith("BAD INPUT"), said["tuple"]
    swapped = cli("check", "all/raises.py", problem)
    assert (swapped.returncode, "give the problem first" in swapped.stderr) == (2, True)


class Flipped(nn.Module):
    def __init__(self, conv, is_wrong):
        super().__init__()
        self.conv, self.is_wrong = conv, is_wrong

    def forward(self, x):
        weight = self.conv.weight if self.is_wrong and x.shape[0] == 3 else self.conv.weight.flip(-1)
        return nn.functional.conv2d(x.flip(-1), weight, self.conv.bias).flip(-1)


def test_the_assertion_takes_modules(workdir):
    conv, x = nn.Conv2d(3, 4, 3), torch.rand(2, 3, 8, 8)
    before = conv.weight.detach().clone()
    sweep.assert_correct(module=Flipped(conv, is_wrong=False), reference=conv, inputs=(x,))
    with pytest.raises(AssertionError, match="FAILED"):
        sweep.assert_correct(module=Flipped(conv, is_wrong=True), reference=conv, inputs=(x,), out="run")
    assert (torch.equal(conv.weight, before), conv.weight.grad) == (True, None)
    assert list(Path("run/repro").glob("*.py"))
    with pytest.raises(sweep.BadInput, match="its own reference"):
        sweep.assert_correct(module=conv, reference=conv, inputs=(x,))
