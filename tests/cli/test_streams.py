"""Closed and full streams, and names that are no plain words."""

import os
import shlex
import subprocess
from pathlib import Path

import pytest

import sweep
from tests.stored_runs import STORED, copy_of_stored, edit_manifest, invoke
from tests.support import SWEEP, environment, sizes, write_cases

pytestmark = pytest.mark.slow


def in_a_shell(words):
    command = ["bash", "-c", f"{shlex.join(SWEEP)} {words}"]
    return subprocess.run(command, capture_output=True, text=True, env=environment())


@pytest.mark.parametrize(("streams", "code"), [("<&- >&- 2>&-", 0), ("2>/dev/full", 0), (">/dev/full", 3)])
def test_a_run_is_kept_whatever_its_streams(workdir, streams, code):
    done = in_a_shell(f"run {write_cases(sizes(4))} -d cpu --out run {streams}")
    messages = [line for line in done.stderr.splitlines() if line and "case" not in line]
    assert (done.returncode, len(messages)) == (code, bool(code)), done.stderr
    assert sweep.load("run").attrs["complete"]


@pytest.mark.parametrize("words", ["--help", "--version", "plan layers --list"])
def test_output_that_is_lost_is_one_message(words):
    done = in_a_shell(f"{words} >/dev/full")
    assert (done.returncode, done.stderr.count("\n"), "No space left" in done.stderr) == (3, 1, True)


@pytest.mark.parametrize("name", ["night:1", os.fsdecode(b"caf\xe9"), "~$nobody"])
def test_any_name_will_do_for_a_folder(kernel, name):
    Path(name).mkdir()
    device = kernel("conv2d = F.conv2d", f"{name}/kernel.py")
    assert invoke("run", write_cases(sizes(4)), "-d", device, "--out", name).exit_code == 0
    for command in (
        ["show", name],
        ["diff", f"{name}/results.csv", name],
        ["merge", name, "--out", f"{name}/merged"],
        ["import", name],
    ):
        assert invoke(*command).exit_code == 0, command


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["case", "conv2d size=5 kernel=1 stride=4611686018427387904"], "below the limit of 2**60"),
        (["run", "x" * 300], "File name too long"),
        (["show", "x" * 300], "File name too long"),
        (["diff", STORED, "~nobody-at-all/run"], "No such file"),
    ],
)
def test_input_past_a_limit_is_refused(workdir, arguments, message):
    done = invoke(*arguments)
    assert (done.exit_code, message in done.stderr) == (2, True)


@pytest.mark.parametrize("edit", [{"plan": None}, {"devices": ["cpu"]}, {"shard": {"index": 1}}])
def test_an_edited_manifest_is_refused(workdir, edit):
    edit_manifest(copy_of_stored(), lambda manifest: manifest.update(edit))
    assert "not a manifest of sweep's" in invoke("show", "run").stderr
