from pathlib import Path

import pandas as pd
import pytest

import sweep
from tests.stored_runs import invoke
from tests.support import cli

pytestmark = pytest.mark.slow

KERNEL = """
def conv2d(x, *arguments, **named):
    return F.conv2d(x, *arguments, **named) + (x.shape[-1] == {})
"""
FAILING = "conv2d size=6 kernel=3"


def test_four_nights_tell_when_a_bug_came_and_went(kernel):
    def night(bad_size):
        grid, device = "conv2d size=5,6 kernel=3", kernel(KERNEL.format(bad_size))
        done = cli("night", "run", grid, "-d", device, "--state", "state")
        return done.returncode, done.stdout

    assert night(0)[0] == 0
    code, said = night(6)
    assert (code, "FAILED" in said, "PASSED" in said) == (1, True, False)
    assert night(6)[0] == 1
    rows = sweep.load("state")
    first, second, _ = nights = sorted(rows.night.unique())
    assert [rows[rows.night == one].failed.any() for one in nights] == [False, True, True]
    assert set(rows[rows.failed].rerun) == {"failed again"}
    assert "torch" in pd.read_parquet("state/history").versions[0]
    history = invoke("history", "state").stdout
    assert f"2 cases since {second}, such as {FAILING}" in history
    assert (f"Last passed on {first}. Then" in history, "kernel.py" in history.partition("Then")[2]) == (
        True,
        True,
    )

    code, said = night(0)
    assert (code, "fixed" in said) == (0, True)
    assert "Nothing is failing now" in invoke("history", "state").stdout
    assert invoke("history", "state", "--case", FAILING).stdout.count("wrong in output") == 2
    assert "Night by night" in Path("state/report.html").read_text()
    assert Path("state/junit.xml").exists()


def test_a_first_night_that_checks_nothing_is_not_kept_as_good(kernel):
    declining = kernel("def conv2d(*arguments, **named): raise NotImplementedError")
    assert cli("night", "run", FAILING, "-d", declining, "--state", "state").returncode == 3
    assert not Path("state/good").exists()


def test_a_night_that_loses_its_cases_is_not_green_and_history_says_so(kernel):
    assert cli("night", "run", FAILING, "-d", kernel(KERNEL.format(0)), "--state", "state").returncode == 0
    declining = kernel("def conv2d(*arguments, **named): raise NotImplementedError")
    assert cli("night", "run", FAILING, "-d", declining, "--state", "state").returncode == 3
    assert "unsupported" not in set(sweep.load("state/good").status)
    history = invoke("history", "state").stdout
    assert f"now unsupported:\n  kernel.py: 2 cases, such as {FAILING}\n" in history
    assert "Nothing is failing now" not in history
    assert invoke("history", "nowhere").exit_code == 2
