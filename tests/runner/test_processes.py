import signal
from pathlib import Path

import psutil
import pytest

import sweep
from tests.support import is_running, sizes, start_cli, statuses, wait_until, write_cases

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("how", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 130), (signal.SIGKILL, -9)])
def test_no_child_outlives_the_parent(kernel, how, code):
    source = """
        import subprocess
        def conv2d(*arguments, **named):
            subprocess.Popen(["sleep", "999"])
            open("hanging", "w").close()
            sum(range(10**15))  # never lets go of the GIL
    """
    parent = start_cli("run", write_cases(sizes(4, 5)), "-d", kernel(source), "--jobs", "1")
    wait_until(Path("hanging").exists)
    children = psutil.Process(parent.pid).children(recursive=True)
    assert "sleep" in [child.name() for child in children]
    parent.send_signal(how)
    _, errors = parent.communicate(timeout=120)
    assert parent.returncode == code
    assert "Traceback" not in errors
    wait_until(lambda: not any(map(is_running, children)))


@pytest.mark.fresh_processes
def test_the_api_leaves_no_process_and_no_open_file(kernel):
    device = kernel("conv2d = F.conv2d")
    # The server of tests/warm.py is one.
    children = psutil.Process().children()
    sweep.run(sizes(4), [device])
    descriptors = psutil.Process().num_fds()
    sweep.run(sizes(4, 5), [device], jobs=2)
    assert psutil.Process().children() == children
    assert psutil.Process().num_fds() == descriptors


def test_lanes_run_side_by_side(kernel):
    source = """
        def conv2d(x, *arguments, **named):
            open("lane" + os.environ["SWEEP_LANE"], "w").close()
            while not (os.path.exists("lane0") and os.path.exists("lane1")):
                time.sleep(0.01)
            return F.conv2d(x, *arguments, **named)
    """
    assert statuses(sweep.run(sizes(4, 5), [kernel(source)], jobs=2), unstable=False) == ["exact"] * 6


def test_scarce_hardware_is_held_by_one_process_at_a_time(kernel):
    source = """
        import fcntl
        MAX_PROCESSES = 1
        chip = open("chip", "w")
        fcntl.flock(chip, fcntl.LOCK_EX | fcntl.LOCK_NB)
        def conv2d(x, *arguments, **named):
            assert x.shape[-1] != 5
            return F.conv2d(x, *arguments, **named)
    """
    device = kernel(source)
    rows = sweep.run(sizes(4, 5, 6), [device, f"{device},threads=1"], jobs=4)
    assert statuses(rows) == ["exact"] * 6 + ["error"] * 6 + ["exact"] * 6


def test_a_module_in_the_working_directory_cannot_shadow_a_library(workdir):
    Path("numpy.py").write_text("raise SystemExit")
    assert statuses(sweep.run(sizes(4), ["cpu"])) == ["exact"] * 3


@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="only Linux tells a worker's size")
@pytest.mark.parametrize("megabytes", [0, 20])
def test_a_worker_is_replaced_when_it_has_grown(kernel, plain_calls, megabytes):
    source = f"""
        kept = []
        def conv2d(x, *arguments, **named):
            kept.append(b"x" * {megabytes} * 2**20)
            time.sleep(0.1)
            print(os.getpid(), file=open("workers", "a"))
            return F.conv2d(x, *arguments, **named)
    """
    assert set(statuses(sweep.run(sizes(*range(4, 36)), [kernel(source)], jobs=1), unstable=False)) == {
        "exact"
    }
    assert (len(set(Path("workers").read_text().split())) > 1) == bool(megabytes)
