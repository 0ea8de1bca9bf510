import signal
import socket
import subprocess
import sys
from pathlib import Path

import pandas as pd
import psutil
import pytest

import sweep
from tests.runner.cluster.nodes import Cluster, kill
from tests.support import SWEEP, cli, is_running, needs, sizes, start_cli, statuses, wait_until, write_cases

pytestmark = [pytest.mark.slow, needs("ray")]

CASES = sizes(*range(4, 44), fill="normal")


@pytest.fixture
def cluster(workdir):
    with Cluster() as cluster:
        yield cluster


def start(cluster, *arguments, program=SWEEP, **variables):
    command = [*program, "run", write_cases(CASES), "--ray", cluster.address, "--out", "run", *arguments]
    return subprocess.Popen(
        command,
        env=cluster.environment | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def logged(name):
    return [line.split() for line in Path(name).read_text().splitlines()] if Path(name).exists() else []


def test_a_file_travels_and_a_dead_node_loses_no_case_and_doubles_none(cluster, kernel, workdir, monkeypatch):
    Path("faults.py").write_text("import json, pathlib\nAT = json.loads(pathlib.Path('at.json').read_text())")
    Path("at.json").write_text('{"wrong": 11, "crash": 30}')
    source = f"""
        import sweep, faults
        def conv2d(x, *arguments, **named):
            size, node = x.shape[-1], os.environ.get("NODE")
            with open("{workdir}/calls", "a") as log:
                print(node, size, os.environ.get("SECRET"), __file__, sweep.__file__, file=log)
            calls = open("{workdir}/calls").read().split()
            if node == "worker" and calls.count("worker") == 4:
                time.sleep(999)
            while node == "head" and open("{workdir}/calls").read().split().count("worker") < 4:
                time.sleep(0.1)
            if size == faults.AT["crash"]:
                os.abort()
            return F.conv2d(x, *arguments, **named) + (size == faults.AT["wrong"])
    """
    device = kernel(source)
    cluster.add("head")
    worker = cluster.add("worker")
    run = start(cluster, "-d", device, SECRET="token", MKL_CBWR="AUTO")
    wait_until(lambda: [call[0] for call in logged("calls")].count("worker") == 4)
    kill(worker)
    _, errors = run.communicate(timeout=240)
    assert run.returncode == 1, errors
    assert "kernel.py: 2 jobs on 2 nodes" in errors

    calls = logged("calls")
    stalled_at = [size for node, size, *_ in calls if node == "worker"][-1]
    assert ["head", stalled_at] in [call[:2] for call in calls]
    for _, _, secret, file, package in calls:
        assert secret == "None"
        assert not Path(file).is_relative_to(workdir)
        assert not Path(package).is_relative_to(Path(sweep.__file__).parent)
    assert '"MKL_CBWR": "AUTO"' in Path("run/manifest.json").read_text()

    monkeypatch.setenv("MKL_CBWR", "AUTO")  # it changes the rounding on some processors
    rows, local = sweep.load("run"), sweep.run(CASES, [device])
    assert set(rows.status) >= {"close", "wrong", "crash"}
    # A crash's message names the file where it ran.
    rows["message"] = rows.message.str.replace(r'"/[^"]*/files/', '"/', regex=True)
    pd.testing.assert_frame_equal(rows, local)


def test_devices_that_no_node_holds_together_get_lanes_of_their_own(cluster, kernel, workdir):
    source = """
        if not os.environ["NODE"].startswith("{0}"):
            import the_{0}_driver
        def conv2d(x, *arguments, **named):
            with open("{1}/grants", "a") as log:
                print("{0}", *map(os.environ.get, ["CUDA_VISIBLE_DEVICES", "TPU_VISIBLE_CHIPS"]), file=log)
            if os.environ["NODE"] == "tpu" and x.shape[-1] == 20:
                open("{1}/stalled", "w").close()
                time.sleep(999)
            return F.conv2d(x, *arguments, **named)
    """
    devices = ["cpu", *(kernel(source.format(kind, workdir), f"{kind}.py") for kind in ("gpu", "tpu"))]
    cluster.add("gpu", gpus=1)
    tpu_host = cluster.add("tpu", TPU=1)
    impatient = "from sweep.runner.cluster import site; site.PATIENCE_SECONDS = 15; import sweep.__main__"
    run = start(cluster, "-d", ",".join(devices), program=[sys.executable, "-c", impatient])
    wait_until(Path("stalled").exists)
    kill(tpu_host)
    summary, errors = run.communicate(timeout=240)
    assert run.returncode == 3, errors
    assert summary.startswith("cases.txt: 40 cases")
    assert f"--resume --ray {cluster.address}" in summary
    assert "giving up on tpu.py" in errors
    assert {tuple(line) for line in logged("grants")} == {("gpu", "0", "None"), ("tpu", "None", "0")}
    with pytest.warns(UserWarning, match="incomplete"):
        rows = sweep.load("run")
    whole = rows[rows.device != "tpu.py"]
    assert list(zip(whole.case, whole.device, strict=True))[::3] == [
        (c, d) for c in CASES for d in devices[:2]
    ]
    compared = rows.groupby("device").baseline_n_diff.count()
    assert compared.to_dict() == {"cpu": 0, "gpu.py": 3 * len(CASES), "tpu.py": 0}


def test_a_broken_gpu_costs_only_its_lane(cluster, kernel, workdir):
    source = f"""
        gpu = os.environ["CUDA_VISIBLE_DEVICES"]
        with open("{workdir}/gpus", "a") as log:
            print(gpu, file=log)
        if gpu != open("{workdir}/gpus").read().split()[0]:
            raise RuntimeError("it has fallen off the bus")
        def conv2d(x, *arguments, **named):
            while not os.path.exists("{workdir}/told"):
                time.sleep(0.1)
            return F.conv2d(x, *arguments, **named)
    """
    cluster.add("head", gpus=2)
    run = start(cluster, "-d", kernel(source), "--jobs", "2")
    assert "fallen off the bus" in next(line for line in run.stderr if "is left idle" in line)
    Path("told").touch()
    run.communicate(timeout=240)
    assert run.returncode == 0
    assert sweep.load("run").case.nunique() == len(CASES)


def test_a_local_cluster_stays_on_loopback_and_ends_with_the_run(kernel):
    source = """
        def conv2d(x, *arguments, **named):
            if x.shape[-1] == 20 and not os.path.exists("stalled"):
                open("stalled", "w").close()
                time.sleep(999)
            return F.conv2d(x, *arguments, **named)
    """
    run = start_cli(
        "run", write_cases(CASES), "-d", kernel(source), "--ray", "local", "-j", "1", "--out", "run"
    )
    wait_until(Path("stalled").exists)
    processes = psutil.Process(run.pid).children(recursive=True)
    (raylet,) = [process for process in processes if process.name() == "raylet"]
    assert raylet.environ()["RAY_USAGE_STATS_ENABLED"] == "0"
    hosts = {link.laddr.ip for link in raylet.net_connections()}
    assert hosts
    assert hosts <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    run.send_signal(signal.SIGTERM)
    _, errors = run.communicate(timeout=120)
    assert run.returncode == 130
    assert "sweep run run --resume --ray local" in errors
    wait_until(lambda: not any(map(is_running, processes)))
    assert cli("run", "run", "--resume").returncode == 0
    assert len(statuses(sweep.load("run"))) == 3 * len(CASES)


def test_an_address_that_is_wrong_is_refused_at_once(workdir):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(sweep.IncompleteRun, match=r"refused.*ray start"):
            sweep.run(sizes(4), ["cpu"], ray=f"127.0.0.1:{unused.getsockname()[1]}")
    with pytest.raises(sweep.BadInput, match="HOST:PORT"):
        sweep.run(sizes(4), ["cpu"], ray="head")
