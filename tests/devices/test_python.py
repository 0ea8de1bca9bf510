import json
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest

import sweep
from tests.support import cli, sizes, statuses, write_cases

pytestmark = pytest.mark.slow

WHICH = """
    def conv2d(*arguments, **named):
        return F.conv2d(*arguments, **named) + sys.prefix.endswith("other")
"""


@pytest.fixture
def bare(workdir, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    venv.create("other", symlinks=True)
    return Path("other/bin/python")


@pytest.fixture
def other(bare):
    """An environment that sees our libraries, but not sweep itself."""
    (packages,) = Path("other").glob("lib/*/site-packages")
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    return bare


def test_a_device_runs_in_an_environment_without_sweep(other, kernel):
    if subprocess.run([other, "-c", "import sweep.model"], capture_output=True).returncode == 0:
        pytest.skip("sweep is installed among the libraries, not in editable mode")
    device = kernel(WHICH)
    rows = sweep.run(sizes(4), [device, f"{device},python={other}", "cpu,python=other,threads=1"], out="run")
    assert list(rows.device.unique()) == [device, f"{device},python={other}", "cpu,python=other,threads=1"]
    assert statuses(rows, tensor="output") == ["exact", "wrong", "exact"]
    manifest = json.loads(Path("run/manifest.json").read_text())
    assert set(manifest["devices"][2]["versions"]) == {"torch", "python", "numpy"}


def test_a_path_in_a_config_starts_from_its_folder(other):
    Path("configs").mkdir()
    Path("configs/a.toml").write_text(f'devices = "cpu,python=../other"\ncases = {sizes(4)}')
    assert statuses(sweep.run("configs/a.toml")) == ["exact"] * 3


def test_an_environment_that_cannot_serve_says_why(bare):
    Path("text").write_text("no program")
    Path("text").chmod(0o755)
    done = cli("run", write_cases(sizes(4)), "-d", f"cpu,python={bare},cpu,python=text")
    assert done.returncode == 3
    assert "NumPy is missing" in done.stderr
    assert "text cannot be run" in done.stderr


@pytest.mark.parametrize("path", ["nowhere/python", "", "."])
def test_a_missing_interpreter_is_bad_input(workdir, path):
    with pytest.raises(sweep.BadInput, match="is no program"):
        sweep.run(sizes(4), [f"cpu,python={path}"])
