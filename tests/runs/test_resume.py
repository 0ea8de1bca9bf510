import json
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import sweep
from sweep.runner import chunks as chunking
from tests.support import ROOT, cli, environment, sizes, start_cli, wait_until, write_cases

pytestmark = pytest.mark.slow

# It stalls at one case while the file `stall` exists, and has faults of its own to be stored.
STALLS = """
    def conv2d(x, *arguments, **named):
        size = x.shape[-1]
        open("calls", "a").write(f"{size}\\n")
        if size == 60 and os.path.exists("stall"):
            open("stalled", "w").close()
            time.sleep(999)
        if size in (9, 70):
            os.abort()
        return F.conv2d(x, *arguments, **named) + (size == 11)
"""
CASES = sizes(*range(4, 80), fill="normal")


@pytest.fixture
def command(kernel):
    return ["run", write_cases(CASES), "-d", kernel(STALLS), "--out", "run"]


def interrupt(command, how):
    Path("stall").touch()
    process = start_cli(*command, "--jobs", "1")
    wait_until(Path("stalled").exists)
    process.send_signal(how)
    _, errors = process.communicate(timeout=120)
    Path("stall").unlink()
    return process.returncode, errors


def assert_equals_an_unbroken_run(but=()):
    unbroken = sweep.run(CASES, ["kernel.py"], out="unbroken")
    if but:
        pd.testing.assert_frame_equal(sweep.load("run").drop(columns=but), unbroken.drop(columns=but))
        return
    pd.testing.assert_frame_equal(sweep.load("run"), unbroken)
    assert Path("run/results.csv").read_bytes() == Path("unbroken/results.csv").read_bytes()
    assert sorted(path.name for path in Path("run").iterdir()) == [
        "manifest.json",
        "order.arrow",
        "results.csv",
        "results.parquet",
    ]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_resumed_run_ends_as_an_unbroken_one_and_repeats_little(command, how):
    code, errors = interrupt(command, how)
    if how == signal.SIGINT:
        assert code == 130
        assert "sweep run run --resume" in errors
        assert pd.read_parquet("run/results.parquet").case.nunique() > 50
    with pytest.warns(UserWarning, match="incomplete"):
        assert sweep.load("run").case.nunique() > 50
    Path("calls").unlink()
    resumed = cli(*command, "--resume") if how == signal.SIGKILL else cli("run", "run", "--resume", "-j", 2)
    assert resumed.returncode == 1
    assert min(map(int, Path("calls").read_text().split())) > 50
    assert_equals_an_unbroken_run()


@pytest.mark.parametrize("room", [100, 100_000])
def test_a_full_disk_is_exit_3_and_loses_nothing(kernel, room):
    command = [
        "run",
        write_cases(CASES),
        "-d",
        kernel(STALLS.replace('open("calls"', 'open("/dev/null"')),
        "--out",
        "run",
    ]
    full = cli(*command, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)))
    assert full.returncode == 3
    assert "free some space" in full.stderr
    assert "Traceback" not in full.stderr
    assert cli(*command, "--resume").returncode == 1
    assert_equals_an_unbroken_run()


def test_resuming_refuses_any_change_and_touches_nothing(command):
    interrupt(command, signal.SIGKILL)

    def refusal(*options):
        before = {path: path.read_bytes() for path in Path("run").iterdir()}
        done = cli("run", "run", "--resume", *options)
        assert done.returncode == 2
        assert {path: path.read_bytes() for path in Path("run").iterdir()} == before
        return done.stderr

    def refusal_after(name, edit):
        original = Path(name).read_text()
        Path(name).write_text(edit(original))
        message = refusal()
        Path(name).write_text(original)
        return message

    def older_torch(text):
        manifest = json.loads(text)
        manifest["devices"][0]["versions"]["torch"] = "2.8.0"
        return json.dumps(manifest)

    assert "the cases differ" in refusal("--set", "fill=ones")
    assert "atol changed" in refusal("--atol", "1")
    assert "the devices changed" in refusal("-d", "cpu")
    assert "the cases differ" in refusal_after("cases.txt", lambda text: text.replace("size=79", "size=99"))
    assert "the file kernel.py changed" in refusal_after("kernel.py", lambda text: text + "\n# edited")
    assert "version of torch changed from 2.8.0" in refusal_after("run/manifest.json", older_torch)


def test_a_run_is_never_overwritten_and_a_finished_one_resumes_to_its_verdict(command):
    assert cli(*command).returncode == 1
    before = {path: path.read_bytes() for path in Path("run").iterdir()}
    again = cli(*command)
    assert again.returncode == 2
    assert "already holds a run" in again.stderr
    assert cli(*command, "--resume").returncode == 1
    assert {path: path.read_bytes() for path in Path("run").iterdir()} == before


def test_two_runs_cannot_write_to_one_folder(command):
    Path("stall").touch()
    first = start_cli(*command, "--timeout", "999")
    wait_until(Path("stalled").exists)
    second = cli(*command, "--resume")
    first.kill()
    first.communicate()
    assert second.returncode == 2
    assert "another run is writing" in second.stderr


def test_no_csv_leaves_none_behind(command):
    interrupt(command, signal.SIGINT)
    assert Path("run/results.csv").exists()
    assert cli("run", "run", "--resume", "--no-csv").returncode == 1
    assert cli("merge", "run", "--out", "merged", "--no-csv").returncode == 1
    for folder in ("run", "merged"):
        assert sorted(path.name for path in Path(folder).iterdir()) == [
            "manifest.json",
            "order.arrow",
            "results.parquet",
        ]
        assert sweep.load(folder).case.nunique() == len(CASES)


def test_a_run_whose_processes_are_killed_at_random_ends_as_an_unbroken_one(workdir):
    soak = [sys.executable, ROOT / "benchmarks" / "soak.py", "--parent-kills", "1", "--every", "0.4", "soak"]
    part = ["--", "dense", "--where", "size == 12 and in_channels == 3 and groups == 1"]
    done = subprocess.run([*soak, *part], capture_output=True, text=True, env=environment(), timeout=280)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "parent 1" in done.stdout
    assert "worker" in done.stdout


def test_a_run_that_is_cut_otherwise_on_resuming_skips_no_case(command, monkeypatch, capsys):
    interrupt(command, signal.SIGKILL)
    with monkeypatch.context() as patch:
        patch.setattr(chunking, "CHUNK_ELEMENTS", 0)  # one case a chunk, where there were two
        sweep.run("run", resume=True)
    assert "cut otherwise" in capsys.readouterr().err
    assert_equals_an_unbroken_run(but="calls")  # which cases get further calls follows the cuts


def test_a_damaged_journal_is_named(command):
    interrupt(command, signal.SIGKILL)
    Path("run/progress.sqlite").write_text("not a database" * 100)
    for reader in ("show", "explain"):
        done = cli(reader, "run")
        assert (done.returncode, "progress.sqlite cannot be read" in done.stderr) == (2, True)
