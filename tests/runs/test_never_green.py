"""A fault that one plain run catches never comes out green, whatever way its run takes."""

import random
import shutil
import sqlite3
from contextlib import closing
from functools import partial
from pathlib import Path

import pandas as pd
import pytest

import sweep
from sweep.cases.expression import Expression
from sweep.cases.loading import make_plan
from sweep.known.rules import shipped_rules
from sweep.model.line import parse_line
from sweep.runs import execution
from sweep.selftest.faults import CATALOGUE
from tests.stored_runs import invoke
from tests.support import sizes, write_cases

# A file, so that the shipped rules apply. Its fault hides without oneDNN, as theirs do.
KERNEL = """
    from sweep.devices.pytorch import eager
    from sweep.selftest.device import PlantedKernel

    def run_planted(job, device, *_, **placing):
        if os.environ["STATE"] == "declining" and job.case.line in os.environ["FAILING"].split(","):
            return run_job(job, device, declined)
        faulty = os.environ["STATE"] == "faulty" and torch.backends.mkldnn.enabled
        kernel = PlantedKernel({name!r} if faulty else "none")
        return run_job(job, device, kernel.forward, kernel.backward, **placing)

    def declined(*_):
        raise NotImplementedError

    run_job, eager.run_job = eager.run_job, run_planted
    conv2d = F.conv2d
"""
# These need other calls before them, which another cut of the plan may not give.
STATEFUL = ("stale_packed_weight", "plan_without_dilation", "last_plan_reused", "lost_update")


@pytest.fixture(scope="module")
def small_cases():
    return {case: case.flat() for case in make_plan("quick", {})[2] if case.elements < 5000}


def some_cases(small_cases, rng):
    """A fault, cases that it strikes under a shipped rule, and some that it spares."""
    wheres = [
        Expression(one.where, "") for one in shipped_rules() if "*.py" in one.device and not one.hardware
    ]
    ruled = [case for case, keys in small_cases.items() if any(where.holds(keys) for where in wheres)]
    names = sorted(
        name
        for name, one in CATALOGUE.items()
        if not (name in STATEFUL or one.feature or one.needs_further_calls)
    )
    for name in rng.sample(names, len(names)):
        fault = CATALOGUE[name]
        struck = [case for case in ruled if fault.strikes(case, small_cases[case])]
        spared = [case for case, keys in small_cases.items() if not fault.strikes(case, keys)]
        if fault.tensor != "output" and len(struck) > 1 and len(spared) > 6:
            yield (
                name,
                [case.line for case in rng.sample([*rng.sample(struck, 2), *rng.sample(spared, 6)], 8)],
            )


def is_green(done):
    return done.exit_code == 0 and "FAILED" not in done.output and "INCOMPLETE" not in done.output


def interrupted_then_resumed(command, out, chunks, monkeypatch):
    def advance(*_, left=iter(range(chunks))):  # noqa: B008
        if next(left, None) is None:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(execution.Progress, "advance", advance)
        assert invoke(*command, "--out", out).exit_code == 130
    with closing(sqlite3.connect(f"{out}/progress.sqlite")) as journal:
        assert journal.execute("SELECT count(*) FROM chunks").fetchone() == (chunks + 1,)
    assert not is_green(invoke("show", out))
    invoke("run", out, "--resume")


@pytest.mark.parametrize("shards", [1, 2, 3])
@pytest.mark.parametrize("has_a_good_night", [True, False])
def test_a_wrong_case_never_comes_out_green(arrays, monkeypatch, has_a_good_night, shards):
    rng = random.Random(f"{has_a_good_night} {shards}")
    lines = [parse_line(line).line for line in sizes(*rng.sample(range(3, 30), 12))]
    failing = set(rng.sample(lines, rng.randint(1, 3)))

    def become(state):
        arrays.wrong = failing if state == "faulty" else ()
        arrays.declined = failing if state == "declining" else ()

    command = ["run", write_cases(lines), "-d", "arrays", "--set", "fill=integers"]
    never_green(command, failing, become, rng, monkeypatch, has_a_good_night, shards)


@pytest.mark.slow
def test_no_shipped_rule_turns_a_planted_fault_green(kernel, small_cases, monkeypatch):
    rng, become = random.Random(2), partial(monkeypatch.setenv, "STATE")
    become("faulty")
    for name, lines in some_cases(small_cases, rng):
        plain = sweep.run(lines, [kernel(KERNEL.format(name=name))], progress=False)
        if failing := set(plain[plain.failed].case):
            break
    monkeypatch.setenv("FAILING", ",".join(failing))
    command = ["run", write_cases(lines), "-d", "kernel.py", "--known", "upstream"]
    never_green(command, failing, become, rng, monkeypatch, has_a_good_night=True, shards=2)


def never_green(command, failing, become, rng, monkeypatch, has_a_good_night, shards):
    """`become` makes the device correct, faulty on the `failing` lines, or declining them."""
    if has_a_good_night:
        become("correct")
        assert is_green(invoke(*command, "--out", "earlier"))
        invoke("night", "keep", "earlier", "--state", "state")
        assert is_green(invoke("diff", "state/good", "earlier"))
    become("faulty")

    parts = [f"part-{index}" for index in range(1, shards + 1)]
    for index, part in enumerate(parts, 1):
        if index == 2:
            interrupted_then_resumed(
                [*command, "--shard", f"{index}/{shards}"], part, rng.randrange(3), monkeypatch
            )
        else:
            invoke(*command, "--shard", f"{index}/{shards}", "--out", part)
    invoke("merge", *rng.sample(parts, shards), "--out", "tonight")
    rows = sweep.load("tonight")
    assert set(rows[rows.failed].case) == failing
    if not has_a_good_night:
        invoke("explain", "tonight", "--limit", 0)

    # The whole run, and all that a lost shard or lost rows can make of it.
    shutil.copytree("tonight", "thinned")
    passing = pd.read_parquet("tonight/results.parquet").query("case not in @failing")
    passing.to_parquet("thinned/results.parquet")
    passing.to_csv("thinned.csv")
    invoke("merge", rng.choice(parts), "--out", "one-part")
    for run in rng.sample(runs := ["tonight", "thinned", "thinned.csv", "one-part", *parts], len(runs)):
        assert not is_green(invoke("show", run)), run
        assert not is_green(invoke("diff", "state/good", run, "--missing-ok")), run
        invoke("night", "keep", run, "--state", "state")
        assert Path("state/good").exists() == has_a_good_night

    become("declining")
    invoke(*command, "--out", "tomorrow")
    assert not is_green(invoke("diff", rng.choice(["state/good", "tonight"]), "tomorrow", "--missing-ok"))
    invoke("night", "keep", "tomorrow", "--state", "state")
    carried = invoke("night", "cases", "--state", "state", "--sample", 0).stdout.splitlines()
    assert {f"{line}  # all calls" for line in failing} <= set(carried)
    assert not has_a_good_night or not (sweep.load("state/good").status == "unsupported").any()
