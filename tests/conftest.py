import os
import signal
import textwrap
from pathlib import Path

# Each test process is held to one core, where PyTorch's threads would spin while they wait for each other.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

import pytest
import torch
from hypothesis import HealthCheck, settings

from sweep.runner.further import Slice, Slicer
from tests import warm
from tests.array_device import install_arrays
from tests.simulated_cuda import is_simulated

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

os.environ.update(OPENVINO_TELEMETRY_OPTOUT="1", ORT_DISABLE_TELEMETRY="1")

# A shell's background job ignores SIGINT, and so would the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

# On a core of its own, a test's runs default to one lane, and so import each framework once.
if (worker := os.environ.get("PYTEST_XDIST_WORKER")) and hasattr(os, "sched_setaffinity"):
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, cores[int(worker.removeprefix("gw")) % len(cores) :][:1])

_IMPORTS = "import os, signal, sys, time\nimport torch\nimport torch.nn.functional as F\n"


def pytest_runtest_setup(item):
    """Under the simulated driver nothing skips, so that a broken one is noticed."""
    if is_simulated() or not item.get_closest_marker("cuda"):
        return
    if item.get_closest_marker("simulated") or not torch.cuda.is_available():
        pytest.skip("`make test-cuda` runs it on a simulated driver")


@pytest.fixture(scope="session")
def warm_server(tmp_path_factory):
    with warm.start_server(tmp_path_factory.mktemp("warm")):
        yield


@pytest.fixture(autouse=True)
def warm_processes(request, warm_server):
    with pytest.MonkeyPatch.context() as patch:
        if not request.node.get_closest_marker("fresh_processes"):
            warm.use_forks(patch.setattr)
        yield


@pytest.fixture
def workdir(tmp_path, monkeypatch):
    """An empty working directory, so that results/ lands there."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def plain_calls(monkeypatch):
    """For a test that counts or times a kernel's calls: no case is called again as in training."""
    monkeypatch.setattr(Slicer, "slice_of", lambda self, cases: Slice())


@pytest.fixture
def arrays(workdir, monkeypatch):
    return install_arrays(monkeypatch)


@pytest.fixture
def kernel(workdir):
    """Writes a device file and returns its name."""

    def write(source, name="kernel.py"):
        Path(name).write_text(_IMPORTS + textwrap.dedent(source))
        return name

    return write
