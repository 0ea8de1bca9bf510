import pandas as pd
import pytest

import sweep
from tests.stored_runs import invoke
from tests.support import cli


def planned(*words):
    done = invoke("plan", *words, "--list", "--set", "fill=integers")
    assert done.exit_code == 0, done.output
    return [line for line in done.stdout.splitlines() if not line.startswith("#")]


def test_a_grid_takes_lists_and_the_expressions_of_a_config(workdir):
    assert planned("conv1d size=range(4, 6) kernel=3,min(size, 9) padding=kernel//2 where=kernel != 4") == [
        "conv1d size=4 kernel=3 padding=1",
        "conv1d size=5 kernel=3 padding=1",
        "conv1d size=5 kernel=5 padding=2",
    ]
    assert len(planned("conv2d,conv_transpose2d size=5x6, 7 kernel=2")) == 4
    assert planned("conv2d", "size=5", "kernel=2,3") == planned("conv2d size=5 kernel=2,3")


@pytest.mark.parametrize(
    ("grid", "words"),
    [
        ("conv2d size=5 kernel=2 kernel=3", "given twice"),
        ("conv2d size=5 kernel=", "has no value"),
        ("conv2d size=5 kernal=2", "kernel"),
    ],
)
def test_a_bad_grid_says_what_is_wrong(workdir, grid, words):
    done = invoke("plan", grid)
    assert (done.exit_code, words in done.output) == (2, True)


def test_a_green_run_is_short_and_its_rows_suit_pandas(workdir):
    done = cli("run", "conv2d size=5,6 kernel=2,3", "-d", "cpu", "-d", "cpu,onednn=off", "--out", "mine")
    assert (done.returncode, "sweep show mine" in done.stdout) == (0, True)
    assert len(done.stdout.splitlines()) <= 15
    for rows in (sweep.load("mine"), pd.read_parquet("mine/results.parquet")):
        assert all(
            pd.api.types.is_integer_dtype(rows[name]) for name in ("n_diff", "size_d", "baseline_n_diff")
        )
        assert 0 < rows.relative_error.max() < 1e-6
    assert "relative_error" in invoke("show", "mine").stdout
