"""Every release must open the runs in tests/stored. Add one for each format version, and change none."""

import json
import re
import shutil
from pathlib import Path

import duckdb
import pandas as pd
import pyarrow as pa
import pytest

import sweep
from sweep.model.keys import KEYS
from sweep.model.line import parse_line
from sweep.model.verdict import Status, Verdict
from sweep.runs.request import stored_devices
from sweep.store.folder import RunFolder
from sweep.store.manifest import FORMAT_VERSION
from sweep.store.migration import columns_from_lines
from sweep.store.schema import SCHEMA, to_table
from tests.stored_runs import STORED, copy_of_stored, invoke
from tests.support import ROOT, run_on_integers

VERSIONS = [STORED.with_name(f"format-{version}") for version in range(1, FORMAT_VERSION + 1)]


@pytest.mark.parametrize("run", VERSIONS)
def test_a_stored_run_loads_whole(run):
    rows, as_written = sweep.load(run), pd.read_parquet(run / "results.parquet")
    assert (len(rows), rows.failed.sum(), rows.known.sum()) == (110, 24, 12)
    pd.testing.assert_frame_equal(rows[as_written.columns].astype(as_written.dtypes), as_written)
    assert [parse_line(line).id for line in rows.case] == list(rows.case_id)


@pytest.mark.parametrize("run", VERSIONS)
def test_every_command_reads_a_stored_run(workdir, run):
    assert "FAILED: 8 cases on kernel.py" in invoke("show", run).stdout
    assert invoke("diff", run, run).exit_code == 0
    assert invoke("merge", run, "--out", "merged").exit_code == 1
    assert invoke("report", run, "--html", "r.html", "--junit", "r.xml", "--markdown", "r.md").exit_code == 0
    assert "stride_w == 2" in Path("r.md").read_text()


def test_todays_bits_equal_the_stored_ones_on_integers(workdir):
    stored = sweep.load(STORED).query("device == 'cpu' and fill == 'integers'")
    rows = run_on_integers(list(stored.case.unique()), ["cpu"], progress=False)
    assert list(rows.digest) == list(stored.digest)
    # Options that a release did not record must not look like a change.
    for run in VERSIONS:
        before, now = (RunFolder(Path(one)).read_manifest().devices[0] for one in (run, rows.attrs["path"]))
        assert before.flags == {name: value for name, value in now.flags.items() if name.islower()}
    stored_keys = json.loads((STORED / "manifest.json").read_text()).keys()
    assert stored_keys <= json.loads(Path(rows.attrs["path"], "manifest.json").read_text()).keys()


def test_the_documented_queries_give_one_answer(workdir):
    copy_of_stored("run")
    text = (ROOT / "docs" / "reports.md").read_text()
    (python,), (sql,) = (re.findall(f"```{kind}\n(.*?)```", text, re.DOTALL) for kind in ("python", "sql"))
    (shell,) = re.findall(r"`sweep (show run .*?)`", text, re.DOTALL)
    exec(python, names := {})
    shown = json.loads(invoke(*shell.split(), "--format", "json").stdout)
    expected = [("kernel.py", 2, 8)]
    assert list(names["answer"].itertuples(index=False)) == expected
    assert duckdb.sql(sql).fetchall() == expected
    assert [(row["device"], row["stride_w"], row["cases"]) for row in shown] == expected


def test_the_rows_of_an_unfinished_older_run_get_their_facts(workdir):
    shutil.copytree(STORED.with_name("format-1-unfinished"), "run")
    with pytest.warns(UserWarning, match="incomplete"):
        rows = sweep.load("run").query("tensor == 'output'")
    assert rows[["size_w", "cause", "notes", "breaks_case", "padding_after_w"]].to_numpy().tolist() == [
        [4, "", "", "", 1],
        [5, "exited with code 3", "", "conv2d size=6 kernel=2 padding=1", 1],
        [6, "", "", "", 1],
        [7, "ValueError: no tile of N at N (kernel.py, line 16)", "", "", 1],
        [8, "the call changed its operands", "changed_operands", "", 1],
    ]


def test_older_and_newer_runs_are_one_kind(workdir):
    old, new = (RunFolder(run).read_manifest() for run in (VERSIONS[0], VERSIONS[-1]))
    assert [one.back_end for one in old.devices] == ["cpu", "python file"]
    assert stored_devices(old) == stored_devices(new)
    assert list(sweep.load(VERSIONS[0])) == list(sweep.load(VERSIONS[-1]))
    assert invoke("diff", VERSIONS[0], VERSIONS[-1]).exit_code == 0
    assert SCHEMA.names[: len(first := list(pd.read_parquet(STORED / "results.parquet")))] == first
    shutil.copy(STORED / "results.csv", "bare.csv")
    assert invoke("report", "bare.csv", "--html", "r.html").exit_code == 0


@pytest.mark.parametrize("name", ["dilation", "stride", "dtype", "bias", "in_channels", "padding_after"])
def test_the_columns_of_any_key_can_be_made_again(name):
    lines = ["conv1d size=9 kernel=2 padding=same", "conv3d size=3 kernel=1 padding=1 padding_after=0x1x2"]
    lines += ["conv2d in_channels=2 size=5 kernel=2 stride=1x2 padding=2 dilation=2 bias=true dtype=float16"]
    lines += ["conv2d size=5 kernel=2"]
    table = to_table([Verdict(parse_line(line), "cpu", "cpu", "output", Status.EXACT) for line in lines])
    made = columns_from_lines(KEYS[name], table.drop_columns(list(KEYS[name].columns())))
    assert pa.table(made) == table.select(KEYS[name].columns())
