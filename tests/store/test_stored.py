"""Every release must open the runs in tests/stored. Add one for each format version, and change none."""

import json
import re
from pathlib import Path

import duckdb
import pandas as pd
import pytest

import sweep
from sweep.model.line import parse_line
from sweep.store.migration import FORMAT_VERSION
from tests.runs import STORED, copy_of_stored, invoke
from tests.support import ROOT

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
    assert invoke("merge", run, "--out", "merged").exit_code == 0
    assert invoke("report", run, "--html", "r.html", "--junit", "r.xml", "--markdown", "r.md").exit_code == 0
    assert "stride_w == 2" in Path("r.md").read_text()


def test_todays_bits_equal_the_stored_ones_on_integers(workdir):
    stored = sweep.load(STORED).query("device == 'cpu' and fill == 'integers'")
    rows = sweep.run(list(stored.case.unique()), ["cpu"], progress=False)
    assert list(rows.digest) == list(stored.digest)
    stored_keys = json.loads((STORED / "manifest.json").read_text()).keys()
    assert stored_keys <= json.loads(Path(rows.attrs["path"], "manifest.json").read_text()).keys()


def test_the_documented_queries_give_one_answer(workdir):
    copy_of_stored("run")
    text = (ROOT / "docs" / "results.md").read_text()
    (python,), (sql,) = (re.findall(f"```{kind}\n(.*?)```", text, re.DOTALL) for kind in ("python", "sql"))
    (shell,) = re.findall(r"^    sweep (show run .*)$", text, re.MULTILINE)
    exec(python, names := {})
    shown = json.loads(invoke(*shell.split(), "--format", "json").stdout)
    expected = [("kernel.py", 2, 8)]
    assert list(names["answer"].itertuples(index=False)) == expected
    assert duckdb.sql(sql).fetchall() == expected
    assert [(row["device"], row["stride_w"], row["cases"]) for row in shown] == expected
