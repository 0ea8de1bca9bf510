from pathlib import Path

import pytest

import sweep
from sweep.model.line import parse_line
from sweep.runner.orders import TimeLimits
from tests.support import cli, install_mine, sizes, statuses, write_cases

pytestmark = pytest.mark.slow


def planted(fault):
    """A conv2d that first runs `fault`, which sees the case's `size` and a dict `state` of its process."""
    return f"""
state = {{}}
def once():
    first = not os.path.exists("happened")
    open("happened", "w").close()
    return first
def conv2d(x, w, *arguments, **named):
    size, y = x.shape[-1], F.conv2d(x, w, *arguments, **named)
    {fault}
    return y
"""


def others_pass(rows, *guilty):
    return set(rows[~rows.size_h.isin(guilty)].status) == {"exact"}


@pytest.mark.parametrize(
    ("fault", "status", "words"),
    [
        ("raise ValueError('no good')", "error", ["ValueError: no good", "kernel.py, line"]),
        ("sys.exit(0)", "error", ["SystemExit"]),
        ("os._exit(0)", "crash", ["exited with code 0"]),
        (
            "print('x' * 999999, 'last words', file=sys.stderr); os.abort()",
            "crash",
            ["SIGABRT", "last words"],
        ),
        ("import ctypes; ctypes.string_at(0)", "crash", ["SIGSEGV", "kernel.py"]),
        ("os.kill(os.getpid(), signal.SIGKILL)", "crash", ["SIGKILL"]),
        ("print('stuck'); sum(range(10**15))", "timeout", ["within 3 s", "stuck"]),
    ],
    ids=["raise", "sys.exit", "_exit", "abort", "segfault", "kill", "hang"],
)
def test_a_fault_costs_only_the_guilty_case(kernel, fault, status, words):
    rows = sweep.run(sizes(*range(4, 70)), [kernel(planted(f"if size == 7: {fault}"))], timeout=3, jobs=1)
    assert statuses(rows, size_h=7) == [status] * 3
    assert [word for word in words if word not in rows[rows.failed].message.iloc[0]] == []
    assert len(rows) == 66 * 3
    assert others_pass(rows, 7)
    assert not rows.unstable.any()


@pytest.mark.parametrize(("fault", "status"), [("1 / 0", "error"), ("os.abort()", "crash")])
def test_a_fault_in_backward_leaves_the_verdict_on_forward(kernel, fault, status):
    rows = sweep.run(sizes(4), [kernel(planted(f"y.register_hook(lambda _: {fault})"))])
    assert statuses(rows) == ["exact", status, status]


def test_a_sticky_error_does_not_spread(kernel):
    fault = "if size == 5 or state: state['broken'] = True; raise RuntimeError('illegal access')"
    rows = sweep.run(sizes(4, 5, 6, 7), [kernel(planted(fault))], jobs=1)
    assert statuses(rows, size_h=5) == ["error"] * 3
    assert others_pass(rows, 5)


def test_the_case_that_breaks_the_process_is_blamed_and_not_its_victim(kernel):
    fault = "state[size] = True\n    if size == 9 and 6 in state: os.abort()"
    rows = sweep.run(sizes(*range(4, 12)), [kernel(planted(fault))], jobs=1)
    (culprit,) = rows[rows.failed].itertuples()
    assert (culprit.size_h, culprit.status, culprit.unstable) == (6, "crash", True)
    assert "harms a later case" in culprit.message
    assert "size=9" in culprit.message
    assert others_pass(rows, 6)


def test_a_case_that_fails_after_any_other_harms_itself_and_fails_again_in_that_company(kernel):
    fault = "if size == 9 and state: os.abort()\n    state[size] = True"
    rows = sweep.run(sizes(*range(4, 12)), [kernel(planted(fault))], jobs=1, out="run")
    assert (statuses(rows, size_h=9), others_pass(rows, 9)) == (["crash"] * 3, True)
    assert not rows.message.str.contains("harms a later case").any()
    assert cli("run", "run", "--failed").returncode == 1


def test_a_rerun_on_integers_that_breaks_the_process_still_fails_the_run(kernel):
    fault = """y = y * 1.001
    if size == 5 and state: os.abort()
    if x.eq(x.round()).all(): state[size] = True"""
    lines = ["conv2d size=4 kernel=3 fill=normal", "conv2d size=5 kernel=3 fill=normal"]
    rows = sweep.run(lines, [kernel(planted(fault)) + ",tf32=on"], jobs=1)
    assert statuses(rows, failed=True) == ["crash"] * 3


def test_a_crash_that_shows_once_still_fails_and_says_so(kernel):
    rows = sweep.run(sizes(4, 5, 6), [kernel(planted("if size == 5 and once(): os.abort()"))], jobs=1)
    assert statuses(rows, size_h=5, unstable=True) == ["crash"] * 3
    assert rows[rows.failed].message.str.startswith("only sometimes").all()
    assert others_pass(rows, 5)


def test_a_hang_in_every_other_process_is_no_slow_first_call(kernel):
    fault = "time.sleep(999) if once() else os.remove('happened')"
    assert (
        statuses(sweep.run(sizes(4), [kernel(planted(fault))], timeout=2), unstable=True) == ["timeout"] * 3
    )


def test_a_slow_first_call_is_noted_and_forgiven(kernel):
    rows = sweep.run(sizes(4), [kernel(planted("if once(): time.sleep(999)"))], timeout=3)
    assert statuses(rows, unstable=True) == ["exact"] * 3


@pytest.mark.parametrize(
    "victim",
    [
        "psutil.Process()",
        "psutil.Process().parent()",
        pytest.param("psutil.Process().parents()[1]", marks=pytest.mark.fresh_processes),
    ],
)
def test_a_kill_from_outside_leaves_no_trace_in_the_rows(kernel, victim, capsys):
    fault = f"if size == 5 and once(): import psutil; {victim}.kill(); time.sleep(999)"
    rows = sweep.run(sizes(4, 5, 6), [kernel(planted(fault))], jobs=1)
    assert Path("happened").exists()
    lane_was_killed = "parents" in victim
    assert lane_was_killed or "lost 1 worker to SIGKILL" in capsys.readouterr().err
    assert statuses(rows, unstable=False, message="") == ["exact"] * 9


def test_values_that_are_wrong_only_in_company_say_so(kernel):
    rows = sweep.run(
        sizes(4, 5), [kernel(planted("y = y + (state.setdefault('first', size) != size)"))], jobs=1
    )
    (stale,) = rows[rows.failed].itertuples()
    assert (stale.size_h, stale.status, stale.unstable) == (5, "wrong", True)
    assert "passed when rerun alone" in stale.message


@pytest.mark.parametrize("fault", ["raise RuntimeError('no driver')", "print('no driver'); os.abort()"])
def test_a_device_that_always_fails_is_given_up_and_the_others_finish(kernel, fault):
    cases = write_cases(f"conv2d size=4 kernel=3 seed={seed} fill=integers" for seed in range(600))
    done = cli("run", cases, "-d", "cpu", "-d", kernel(planted(fault)), "--out", "run")
    assert done.returncode == 3
    assert "failed on every case" in done.stdout
    assert "no driver" in done.stdout
    with pytest.warns(UserWarning, match="incomplete"):
        cases_run = sweep.load("run").groupby("device").case.nunique()
    assert cases_run["cpu"] == 600
    assert cases_run["kernel.py"] <= 64


# Each hang costs a fresh import of the framework, so this device has none.
HANGS_IN_BACKWARD = """
import time
import numpy as np
from sweep.devices.base import Device
from sweep.model.job import Computed, DeviceInfo

class Mine(Device):
    def load(self):
        pass

    def start(self):
        return DeviceInfo("cpu", "any", {})

    def run(self, jobs):
        yield 0, {"output": Computed(np.zeros(jobs[0].case.shapes["grad_output"], "float32"), "float32")}
        time.sleep(999)
"""


def test_a_device_that_hangs_in_every_backward_pass_is_given_up(workdir, monkeypatch):
    install_mine(HANGS_IN_BACKWARD, monkeypatch)
    with pytest.raises(sweep.IncompleteRun, match=r"failed on every case.*no answer within"):
        sweep.run(sizes(*range(4, 70)), ["mine"], timeout=0.2, jobs=1)


def test_a_bad_stretch_at_the_start_is_no_reason_to_give_up(kernel):
    rows = sweep.run(sizes(*range(4, 80)), [kernel(planted("assert size >= 60"))], jobs=1)
    assert list(rows[rows.tensor == "output"].status) == ["error"] * 56 + ["exact"] * 20


def test_a_file_that_is_edited_during_the_run_ends_it(kernel):
    fault = "if size == 5: open(__file__, 'a').write('# edit'); os.abort()"
    with pytest.raises(sweep.IncompleteRun, match="changed during the run"):
        sweep.run(sizes(4, 5, 6), [kernel(planted(fault))], jobs=1)


def test_the_default_time_limit_follows_the_size_of_the_case():
    small = parse_line("conv2d size=8 kernel=3")
    large = parse_line("conv2d batch=16 in_channels=256 out_channels=256 size=56 kernel=3")
    assert TimeLimits().for_pack([small], warm=True) == 30
    assert TimeLimits().for_pack([large], warm=True) > 300
    assert TimeLimits(2.5).for_pack([large], warm=False) == 2.5
