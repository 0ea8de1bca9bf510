import itertools
import json
from pathlib import Path

import pandas as pd
import pytest

from sweep.model.line import parse_line
from tests.stored_runs import invoke, stored_rows, write_run

LUCKY = "conv1d size=6 kernel=3"
_numbers = itertools.count()


def night(lucky, *options, devices=("cpu",), **manifest):
    """The exit code of a night's diff, where LUCKY has this status on its last device, or is not run."""
    rows = pd.concat(stored_rows().query("device == 'cpu'").assign(device=label) for label in devices)
    chosen = (rows.case == LUCKY) & (rows.device == devices[-1])
    rows.loc[chosen, ["status", "failed"]] = lucky or "exact", lucky == "wrong"
    rows = rows.sort_values("case_number", kind="stable")
    run = write_run(f"night-{next(_numbers)}", rows if lucky else rows[rows.case != LUCKY], **manifest)
    code = invoke("diff", "state/good", run, "--missing-ok").exit_code
    is_refused = "--accept" in options and manifest.get("complete") is False
    assert invoke("night", "keep", run, "--state", "state", *options).exit_code == 3 * is_refused
    return code


def carried():
    lines = invoke("night", "cases", "--state", "state", "--sample", 0).stdout.splitlines()
    return [line.removesuffix("  # all calls") for line in lines if not line.startswith("#")]


def test_a_failing_new_case_is_carried_and_keeps_the_nights_red_until_it_is_fixed(workdir):
    assert (night(None), carried()) == (0, [])
    assert (night("wrong"), carried()) == (1, [LUCKY])
    assert (night("wrong"), carried()) == (1, [LUCKY])
    assert (night(None, complete=False, problems=["cpu is missing shard 1/2"]), carried()) == (3, [LUCKY])
    assert (night(None), carried()) == (1, [LUCKY])
    assert (night("unsupported"), carried()) == (1, [LUCKY])
    assert (night("unsupported", "--accept"), night("unsupported"), carried()) == (1, 0, [LUCKY])
    assert (night("exact"), carried()) == (0, [])


def test_the_cases_that_an_earlier_release_carried_stay_until_they_pass(workdir):
    Path("state").mkdir()
    Path("state/carried.json").write_text(json.dumps({"format_version": 1, "failing": {"cpu": [LUCKY]}}))
    assert (carried(), night("unsupported"), carried()) == ([LUCKY], 1, [LUCKY])
    assert (night("exact"), carried()) == (0, [])


def test_an_earlier_releases_case_leaves_a_device_that_never_had_gradients(workdir):
    rows = stored_rows().query("device == 'cpu'")
    rows.loc[rows.tensor != "output", "status"] = "unsupported"
    keep = ["night", "keep", write_run("forward", rows), "--state", "state"]
    invoke(*keep)
    Path("state/carried.json").write_text(json.dumps({"failing": {"cpu": [LUCKY]}}))
    assert "is now the last good night" in invoke(*keep).stdout
    assert carried() == []


def test_a_red_first_night_is_no_baseline_until_it_is_accepted(workdir):
    assert [night("wrong"), night("wrong", "--accept"), night("wrong")] == [1, 1, 0]
    assert carried() == [LUCKY]


def test_an_incomplete_night_cannot_be_accepted(workdir):
    night("exact", "--accept", complete=False, problems=["interrupted"])
    assert not Path("state/good").exists()


def test_a_pass_on_another_device_is_no_fix_and_accepting_retires_a_device(workdir):
    assert [night("exact", devices=["cpu", "cuda"]), night("wrong", devices=["cpu", "cuda"])] == [0, 1]
    assert (night("exact"), carried()) == (1, [LUCKY])
    assert (night("exact", "--accept"), carried(), night("exact")) == (1, [], 0)


@pytest.mark.parametrize(
    ("text", "message"), [("[", "is damaged"), ('{"failing": {"cpu": ["conv9d"]}}', "is no op")]
)
def test_a_damaged_state_is_not_taken_for_an_empty_one(workdir, text, message):
    Path("carried.json").write_text(text)
    done = invoke("night", "cases", "--state", ".", "--sample", 0)
    assert (done.exit_code, message in done.stderr) == (2, True)


@pytest.mark.slow
def test_the_new_cases_follow_the_options_of_the_run(kernel):
    source = """
        conv2d = F.conv2d

        def supports(case):
            return case.groups == 3
    """
    command = ["night", "cases", "dense", "--state", "state", "--sample", 8, "--supported"]
    assert "name them with -d" in invoke(*command).output
    done = invoke(*command, "-d", kernel(source), "--set", "grads=none", "--where", "stride == 2")
    cases = [parse_line(line) for line in done.stdout.splitlines() if not line.startswith("#")]
    assert [(case.groups, case.grads, case.stride) for case in cases] == [(3, "none", (2, 2))] * 16
