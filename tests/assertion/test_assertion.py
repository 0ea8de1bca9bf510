import ctypes
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch.nn.functional as F

import sweep
import sweep.assertion.kept
from tests.support import ROOT, cli, environment, sizes

LINES = [f"conv2d in_channels={n} size=4 kernel=2 grads=none" for n in range(1, 12)]


def drops_channels(x, w, *rest, kept, scale):
    return scale * F.conv2d(x[:, :kept], w[:, :kept], *rest)


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({}, "nothing to check"),
        ({"conv2d": lambda x, w: x}, r"takes \(x, w\), but it is called with \(input, weight, bias, stride"),
        ({"conv2d": None}, "conv2d is None; give a function"),
        ({"conv2d": F.conv2d, "supports": lambda: True}, r"supports takes \(\)"),
        ({"conv2d_transpose": F.conv_transpose2d}, "did you mean 'conv_transpose2d'"),
        ({"conv2d": F.conv2d, "guard": "maybe"}, "no value for guard"),
        ({"conv2d": F.conv2d, "config": ["conv2d size=1 kernel=2"]}, "not a valid case"),
    ],
)
def test_bad_use_is_refused_before_any_work(workdir, keywords, words):
    with pytest.raises(sweep.BadInput, match=words):
        sweep.assert_correct(**keywords)
    assert not list(workdir.iterdir())


@pytest.mark.slow
def test_a_failure_is_explained_replayed_and_remembered_until_it_is_fixed(workdir):
    absolute = ctypes.CDLL("libm.so.6").fabs
    absolute.argtypes, absolute.restype = [ctypes.c_double], ctypes.c_double

    def check(kept=8):
        sweep.assertion.kept._calls.clear()  # as in a new run of the tests
        sweep.assert_correct(
            conv2d=lambda *given: drops_channels(*given, kept=kept, scale=absolute(-1)), config=LINES
        )

    with pytest.raises(AssertionError, match=r"^\d+ of \d+ cases failed") as failure:
        check()
    facts = dict(re.findall(r"^  (\w+) +(.*)", str(failure.value), re.MULTILINE))
    assert facts["smallest"] == "conv2d in_channels=9 size=1 kernel=1"
    assert "in_channels" in facts["rule"]
    assert facts["symptom"].startswith("output wrong")
    assert cli(*shlex.split(facts["replay"])[1:]).returncode == 1

    with pytest.raises(AssertionError, match="failed last time, and no others were run"):
        check()
    check(kept=99)
    assert not list(workdir.iterdir())


@pytest.mark.slow
def test_a_function_that_no_case_checked_fails_the_assertion(workdir):
    with pytest.raises(AssertionError, match=r"no case checked conv1d\n.*too short"):
        sweep.assert_correct(
            conv1d=F.conv1d,
            conv2d=F.conv2d,
            supports=lambda case: case.op == "conv2d" or "too short",
            config=[*sizes(5), "conv1d size=5 kernel=3"],
        )
    assert not list(workdir.iterdir())


@pytest.mark.slow
def test_the_example_test_file_fails_for_its_bug_under_xdist(workdir):
    shutil.copy(ROOT / "examples" / "test_my_kernel.py", workdir)
    command = [sys.executable, "-m", "pytest", "-n", "1", "-k", "blocks"]
    env = {name: value for name, value in environment().items() if not name.startswith("PYTEST")}
    done = subprocess.run(command, capture_output=True, text=True, env=env)
    assert "smallest  conv2d in_channels=9 size=1 kernel=1\n" in done.stdout
    assert "sweep/api.py" not in done.stdout
    (kept,) = Path("results").iterdir()
    assert kept.name.startswith("assert-test_conv2d_in_blocks_of_8-")
