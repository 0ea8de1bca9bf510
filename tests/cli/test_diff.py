import json
import re
from pathlib import Path

import pandas as pd
import pytest

from tests.stored_runs import STORED, edit_manifest, invoke, many_rows, stored_rows, write_run

ROWS = {
    "exact": {},
    "close": {"status": "close", "error_ratio": 0.1, "digest": "1" * 16},
    "reordered": {"status": "close", "error_ratio": 0.2, "digest": "2" * 16},
    "looser": {"status": "close", "error_ratio": 0.9, "digest": "3" * 16},
    "tolerated": {"status": "imprecise", "error_ratio": 9.0, "digest": "4" * 16},
    "imprecise": {"status": "imprecise", "failed": True, "digest": "4" * 16},
    "wrong": {"status": "wrong", "failed": True, "digest": "5" * 16},
    "known": {"status": "wrong", "known": True, "digest": "5" * 16},
    "otherwise wrong": {"status": "wrong", "failed": True, "digest": "6" * 16},
    "crash": {"status": "crash", "failed": True, "digest": None},
    "unsupported": {"status": "unsupported", "digest": None},
}


def run_with(name, verdict):
    """cpu's rows, of which the first has this verdict."""
    rows = stored_rows().query("device == 'cpu'")
    for column, value in ROWS.get(verdict, {}).items():
        rows.loc[0, column] = value
    return write_run(name, rows[rows.case != rows.case[0]] if verdict == "absent" else rows)


def counts(text):
    return {
        name: list(map(int, cells.split()))
        for name, cells in re.findall(r"^([a-z ,=]+?)((?:  +\d+)+)$", text, re.M)
    }


@pytest.mark.parametrize(
    ("old", "new", "change", "code"),
    [
        ("exact", "exact", None, 0),
        ("unsupported", "unsupported", None, 0),
        ("exact", "wrong", "new_failure", 1),
        ("absent", "crash", "new_failure", 1),
        ("unsupported", "wrong", "new_failure", 1),
        ("tolerated", "imprecise", "new_failure", 1),
        ("imprecise", "wrong", "new_failure", 1),
        ("known", "crash", "new_failure", 1),
        ("known", "otherwise wrong", "new_failure", 1),
        ("close", "unsupported", "now_unsupported", 1),
        ("known", "wrong", "still_failing", 0),
        ("wrong", "crash", "still_failing", 0),
        ("exact", "known", "new_known_failure", 0),
        ("wrong", "known", "known_failure", 0),
        ("wrong", "close", "fixed", 0),
        ("known", "exact", "fixed", 0),
        ("wrong", "unsupported", "failure_not_covered", 1),
        ("known", "unsupported", "failure_not_covered", 0),
        ("wrong", "absent", "failure_not_covered", 3),
        ("known", "absent", "failure_not_covered", 0),
        ("exact", "close", "less_precise", 0),
        ("close", "looser", "less_precise", 0),
        ("close", "tolerated", "less_precise", 0),
        ("close", "reordered", "other_bits", 0),
        ("exact", "absent", "not_covered", 0),
        ("unsupported", "exact", "newly_covered", 0),
    ],
)
def test_each_change_of_a_row_has_its_name_and_exit_code(workdir, old, new, change, code):
    runs = run_with("old", old), run_with("new", new)
    done = invoke("diff", *runs, "--format", "json")
    outputs = [row for row in json.loads(done.stdout) if row["tensor"] == "output"]
    assert [(row["change"], row["case"]) for row in outputs] == [(change, "conv1d size=6 kernel=3")] * bool(
        change
    )
    assert done.exit_code == invoke("diff", *runs).exit_code == code


def test_a_regression_is_named_with_its_command_and_the_versions_that_differ(workdir):
    old, new = run_with("old", "exact"), run_with("new", "wrong")
    edit_manifest(new, lambda manifest: manifest["devices"][0]["versions"].update(torch="3.0.0"))
    done = invoke("diff", old, new, "--markdown", "diff.md")
    assert counts(done.stdout) == {"new failures": [1], "the same bits": [17]}
    for text in (done.stdout, Path("diff.md").read_text()):
        assert 'sweep case "conv1d size=6 kernel=3" -d cpu' in text
        assert "cpu: the version of torch changed from 2.9.0+cu128 to 3.0.0" in text
        assert "new failures in 1 case on cpu" in text


def test_a_lost_device_is_a_regression_and_a_new_one_brings_only_its_failures(workdir):
    alone = run_with("alone", "exact")
    lost = invoke("diff", STORED, alone)
    assert (lost.exit_code, lost.stdout.splitlines()[2]) == (1, "FAILED: the device kernel.py is lost")
    assert invoke("diff", STORED, alone, "-d", "cpu").exit_code == 0
    assert counts(invoke("diff", alone, STORED).stdout)["new failures"] == [0, 8]


def test_an_incomplete_new_run_is_never_green(workdir):
    broken = write_run("broken", complete=False, problems=["cpu is missing shard 2/2"])
    assert invoke("diff", STORED, broken).exit_code == 3
    done = invoke("diff", broken, STORED)
    assert (done.exit_code, "The old run is incomplete" in done.stdout) == (0, True)


def test_only_missing_ok_lets_old_be_absent_and_then_every_failure_is_new(workdir):
    assert invoke("diff", "none", STORED).exit_code == 2
    assert invoke("diff", "none", STORED, "--missing-ok").exit_code == 1
    assert invoke("diff", "none", run_with("known", "known"), "--missing-ok").exit_code == 0


def test_two_devices_are_set_side_by_side_in_one_run_or_two(workdir):
    rows = stored_rows().query("device == 'cpu'")
    other = rows.assign(device="xla,compile=fast")
    other.loc[other.fill == "normal", "digest"] = "f" * 16
    other.loc[other.op == "conv1d", "status"] = "unsupported"
    both = write_run("both", pd.concat([rows, other]).sort_values("case_number", kind="stable"))
    for runs in ([both], [STORED, write_run("far", other)]):
        done = invoke("diff", *runs, "-d", "cpu,xla,compile=fast")
        assert done.exit_code == 0
        expected = {
            "fail only on xla,compile=fast": [0],
            "unsupported on xla,compile=fast": [1],
            "other bits": [8],
        }
        assert counts(done.stdout) == expected | {"the same bits": [9]}
    assert invoke("diff", STORED, "-d", "cpu", "-d", "kernel.py").exit_code == 1
    elsewhere = write_run("elsewhere", many_rows(1).query("device == 'cpu'").assign(device="cuda"))
    assert invoke("diff", STORED, elsewhere, "-d", "cpu,cuda").exit_code == 3


def test_rows_are_matched_by_case_whatever_their_order_or_file(workdir):
    rows = many_rows(700)
    old = write_run("old", rows)
    rows.loc[rows.index[rows.device == "cpu"][-1], ["status", "failed"]] = "timeout", True
    changes = json.loads(invoke("diff", old, write_run("new", rows[::-1]), "--format", "json").stdout)
    (change,) = [row for row in changes if row["new_device"] == "cpu"]
    assert (change["change"], change["case"], change["new_status"]) == (
        "new_failure",
        rows.case.iloc[-1],
        "timeout",
    )
    assert counts(invoke("diff", STORED / "results.csv", STORED).stdout)["the same bits"] == [18, 4]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([STORED], "name two runs"),
        ([STORED, "-d", "cpu,cpu"], "both devices are 'cpu'"),
        ([STORED, "-d", "cpu,cuda"], "'cuda' is not one of the run's devices"),
        ([STORED, STORED, "--markdown", STORED / "results.csv"], "is in use"),
    ],
)
def test_bad_input_is_exit_2_with_its_cure(arguments, message):
    done = invoke("diff", *arguments)
    assert (done.exit_code, message in done.stderr) == (2, True)
