import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sweep
from sweep.model.line import parse_line
from tests.support import environment, run_on_integers, sizes

LINE = (
    "conv_transpose2d batch=2 in_channels=4 out_channels=6 size=9x7 kernel=3x2 stride=2 "
    "output_padding=1x0 groups=2"
)


def test_run_returns_what_load_and_the_files_hold(workdir):
    rows = run_on_integers([LINE], devices=["cpu"])
    folder = Path(rows.attrs["path"])
    assert folder.parent == Path("results")
    pd.testing.assert_frame_equal(rows, sweep.load(folder))
    for stored in (pd.read_parquet(folder / "results.parquet"), pd.read_csv(folder / "results.csv")):
        assert list(stored.columns) == list(rows.columns)
        assert list(stored.digest) == list(rows.digest)

    assert list(rows.tensor) == ["output", "grad_input", "grad_weight"]
    assert list(rows.elements) == [2 * 6 * 20 * 14, 2 * 4 * 9 * 7, 4 * 3 * 3 * 2]
    row = rows.iloc[0]
    assert (row.case, row.case_id) == (LINE, parse_line(LINE).id)
    assert (row.size_h, row.size_w, row.output_padding_h, row.output_size_w, row.bias) == (9, 7, 1, 14, False)
    assert pd.isna(row.size_d)

    manifest = json.loads((folder / "manifest.json").read_text())
    assert (manifest["format_version"], manifest["complete"], manifest["config"]["text"]) == (2, True, LINE)
    assert "torch" in manifest["devices"][0]["versions"]


def test_a_config_sets_options_and_its_paths_start_from_its_folder(kernel):
    Path("project").mkdir()
    kernel("def conv2d(*arguments, **named): return F.conv2d(*arguments, **named) + 1", "project/off.py")
    Path("project/sweep.toml").write_text(f'devices = ["off.py"]\natol = 2\nout = "run"\ncases = {sizes(4)}')
    assert list(sweep.run("project/sweep.toml").status) == ["close", "exact", "exact"]
    assert set(sweep.load("project/run").device) == {"off.py"}
    assert sweep.run(Path("project/sweep.toml"), atol=0.5, out="other").status[0] == "wrong"


def test_a_script_needs_no_main_guard_and_imports_no_framework(workdir):
    Path("script.py").write_text(
        f"import sys, sweep\nprint(len(sweep.run({sizes(4)}, ['cpu'])), 'torch' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, env=environment())
    assert done.stdout == "3 False\n"


def test_options_may_be_numpy_values_and_a_tuple_gives_the_axes(workdir):
    changes = {"size": np.arange(5, 8), "kernel": (1, 2)}
    rows = sweep.run(sizes(4), np.array(["cpu"]), set=changes, sample=np.int64(3))
    assert list(rows.case.unique()) == [f"conv2d size={size} kernel=1x2" for size in (5, 6, 7)]


def test_bad_arguments_and_incomplete_runs_raise(kernel):
    with pytest.raises(sweep.BadInput, match="--jobs 0"):
        sweep.run(jobs=0)
    with pytest.raises(sweep.BadInput, match="empty"):
        sweep.run(sizes(4), devices=[""])
    with pytest.raises(sweep.IncompleteRun, match="checked nothing"):
        sweep.run(sizes(4), [kernel("conv1d = F.conv1d")])
