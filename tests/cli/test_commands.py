import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import sweep
from tests.support import ROOT, SWEEP, cli, environment, sizes, write_cases

pytestmark = pytest.mark.slow

EXAMPLE = ROOT / "examples" / "unfold_kernel.py"


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *SWEEP[1:], "--help"],
        capture_output=True,
        text=True,
        env=environment(),
    )
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "sweep.cli.app" in imported
    assert not imported & {"numpy", "pandas", "pyarrow", "torch", "tqdm"}
    assert all(command in done.stdout for command in ("run", "plan", "case", "devices"))


def test_plan_counts_and_lists(workdir):
    Path("grid.toml").write_text('[[grid]]\nop = "conv2d"\nsize = 4\nkernel = [3, 4, 5]')
    assert cli("plan", "grid.toml").stdout.splitlines() == [
        "grid.toml: 2 cases, and 2 more on real-valued data",
        "  4  conv2d",
        "Dropped 1 invalid combination:",
        "  1  the dilated kernel must fit in the padded input",
    ]
    listed = cli("plan", "grid.toml", "--list", "--set", "fill=ones", "--where", "kernel == 4")
    assert listed.stdout == "conv2d size=4 kernel=4 fill=ones\n"


def test_a_reader_that_leaves_early_is_no_error():
    command = f"set -o pipefail; {shlex.join(SWEEP)} plan --list --set 'seed=range(9)' | head -1"
    done = subprocess.run(["bash", "-c", command], capture_output=True, text=True, env=environment())
    assert (done.returncode, done.stderr, len(done.stdout.splitlines())) == (0, "", 1)


def test_a_red_summary_fits_a_screen_and_its_commands_reproduce(workdir):
    device = Path("my kernel's.py")
    device.write_text(EXAMPLE.read_text())
    where = "dtype == float32 and batch < 16"
    done = cli("run", "-d", "cpu", "-d", device, "--where", where, "--strict", "--sample", 400)
    assert done.returncode == 1
    assert "failures=" in done.stderr
    lines = done.stdout.splitlines()
    assert len(lines) <= 40
    assert lines[1].startswith("FAILED: ")
    assert any("unsupported: groups are not written yet" in line for line in lines)
    assert any(line.startswith(f"cpu against {device}") for line in lines)
    pasted = shlex.split(next(line for line in lines if line.startswith("  sweep case")))
    assert pasted[-1] == "--strict"
    again = cli(*pasted[1:])
    assert again.returncode == 1
    assert f"{device}: a bug" in again.stdout


def test_case_runs_both_fills_and_tells_rounding_from_a_bug(workdir):
    done = cli(
        "case", "conv2d size=9 kernel=3 dilation=1x2", "-d", f"cpu,{EXAMPLE},name=mine", "--out", "run"
    )
    assert done.returncode == 1
    assert "cpu: correct: only rounding" in done.stdout
    assert "mine: a bug" in done.stdout
    assert list(sweep.load("run").fill.unique()) == ["integers", "model"]


def test_case_keeps_a_stated_fill_shows_prints_and_leaves_no_files(kernel):
    device = kernel("def conv2d(*arguments, **named): print('hello'); return F.conv2d(*arguments, **named)")
    done = cli("case", "conv2d", "size=4", "kernel=3", "fill=integers", "-d", device)
    assert done.returncode == 0
    assert "fill=model" not in done.stdout
    assert set(done.stderr.splitlines()) == {"hello"}
    assert [path.name for path in Path().iterdir()] == [device]


def test_devices_lists_what_is_there_and_the_cure_for_what_is_not():
    done = cli("devices", env=environment(CUDA_VISIBLE_DEVICES=""))
    assert done.returncode == 0
    assert all(
        text in done.stdout
        for text in ("cpu: available", "cuda: not available", "tf32=off|on", "torch 2.", "\ntvm: ")
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "--set", "kernal=3"], "did you mean 'kernel'"),
        (["run", "layers", "--set", "kernel_d=5"], "none of the ops has that axis"),
        (["run", "--set", "kernel"], "not KEY=VALUE"),
        (["run", "layers", "--where", "size > 999"], "filtered out by where 'size > 999'"),
        (["run", "--sample", "0"], "--sample 0"),
        (["run", "--timeout", "-1"], "above 0"),
        (["run", "--resume"], "needs the run's folder"),
        (["run", "--out", "cases.txt/run"], "not a folder"),
        (["run", "-d", "cpu", "--baseline", "xla"], "not one of the run's devices"),
        (["run", "."], "is a folder"),
        (["run", "quick", "cpu"], "one argument too many"),
        (["case", "conv2d size=2 kernel=3"], "must fit"),
    ],
)
def test_bad_input_is_exit_2_with_one_message(workdir, arguments, message):
    write_cases(sizes(4))
    done = cli(*arguments)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    assert message in done.stderr
    assert not Path("results").exists()
