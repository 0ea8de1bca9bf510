import json
import subprocess
from pathlib import Path

import pytest
import yaml

import sweep
from tests.actions import Actions
from tests.support import ROOT, program

pytestmark = pytest.mark.slow

CONFIG = """
sample = 6
[[grid]]
op = "conv2d"
size = "range(4, 44)"
kernel = 3
grads = "none"
"""
KERNEL = "def conv2d(x, *more, **named): return F.conv2d(x, *more, **named) + ({})"


def test_actionlint_accepts_the_workflows():
    done = subprocess.run([program("actionlint")], cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


@pytest.fixture
def actions(workdir):
    Path("night.toml").write_text(CONFIG)
    workflow = yaml.safe_load((ROOT / ".github/workflows/nightly.yml").read_text())
    workflow["env"] |= {
        "CONFIG": workdir / "night.toml",
        "NEW_CASES": 4,
        "HOSTED_DEVICES": workdir / "kernel.py",
        "GPU_DEVICES": f"{workdir / 'kernel.py'},name=gpu",
        "GPU_WAIT_MINUTES": 0,
    }
    workflow["jobs"]["hosted"]["strategy"]["matrix"]["shard"] = [1, 2]
    return Actions(workflow, workdir)


def test_a_night_whose_gpu_runner_is_offline_ends_and_is_incomplete(kernel, actions):
    kernel(KERNEL.format(0))
    actions.workflow["jobs"]["hosted"]["strategy"]["matrix"]["shard"] = [1]
    night = actions.play({"SWEEP_CUDA": "true"}, {"accept": True}, gpu_is_online=False)
    assert night.failed_steps == [
        "Wait for a runner to take the GPU job",
        "Judge, keep, explain and report the night",
    ]
    assert night.summary.startswith("## sweep diff: INCOMPLETE")
    assert "name=gpu is missing" in night.summary
    assert not list(Path("cache").glob("*/good"))


@pytest.mark.parametrize(
    ("devices", "package"), [("cpu,xla:0,compile=fast,jax", '".[jax,xla]"'), ("cuda,tf32=on,my.py", '"."')]
)
def test_a_night_installs_only_what_its_devices_need(devices, package):
    command = ["make", "--dry-run", "--always-make", "install", f"DEVICES={devices}"]
    assert f"--editable {package}\n" in subprocess.check_output(command, cwd=ROOT, text=True)


def test_three_nights_are_green_then_red_naming_the_regression_then_green(kernel, actions):
    def play(fault, **variables):
        kernel(KERNEL.format(fault))
        night = actions.play(variables)
        return night, sweep.load(actions.artifact("night"))

    night, first = play("0")
    assert night.failed_steps == [], night.log
    assert night.summary.startswith("## sweep diff: PASSED")

    night, second = play("x.shape[-1] > 5")
    assert night.failed_steps == ["Judge, keep, explain and report the night"], night.log
    assert night.summary.startswith("## sweep diff: FAILED")
    assert "was exact, is wrong" in night.summary
    assert f'sweep case "{min(second[second.failed].case, key=len)}"' in night.summary
    assert "size_w >= 6" in json.loads((actions.artifact("night") / "findings.json").read_text())[0]["rule"]
    assert (actions.artifact("night") / "report.html").exists()

    night, third = play("0", SWEEP_CUDA="true")
    assert "gpu" in set(third.device)
    third = third[third.device != "gpu"]
    assert night.failed_steps == [], night.log
    assert night.results["verdict"] == {"result": "success"}
    assert "no regression; fixed: " in night.summary
    fixed = set(first.case[:6])
    assert fixed == set(second.case[:6]) == set(third.case[:6])
    assert set(second.case) - set(first.case), "each night has new cases"
    assert set(second[second.failed].case) <= set(third.case)
