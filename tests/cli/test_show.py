import csv
import io
import json
from pathlib import Path

import pandas as pd
import pytest

from sweep.store.journal import Journal
from tests.stored_runs import (
    HOSTILE,
    STORED,
    copy_of_stored,
    edit_manifest,
    hostile_run,
    invoke,
    many_rows,
    stored_rows,
    write_run,
)


def shown(*arguments):
    done = invoke("show", *arguments, "--format", "json")
    assert done.exit_code == 0, done.stderr
    return json.loads(done.stdout, parse_constant=pytest.fail)


@pytest.mark.parametrize(
    ("where", "in_pandas"),
    [
        ("failed and tensor == output", "failed and tensor == 'output'"),
        ("status in [wrong, error] and not known", "status == 'wrong'"),
        ("device == cpu and stride > 1", "device == 'cpu' and stride_w > 1"),
        ("device != 'kernel.py' and size == 7x9", "device == 'cpu' and size_h == 7"),
        ("kernel == 3 and size_h > 0", "kernel_w == 3 and op == 'conv2d'"),
        ("error_ratio > 0.002", "error_ratio > 0.002"),
        ("'tile' in message", "known"),
        ("'size=7x9 kernel=1' in case", "size_h == 7 and kernel_h == 1"),
        ("'Transpose' in implementation", "op == 'conv_transpose2d' and device == 'cpu'"),
    ],
)
def test_where_reads_keys_and_columns(where, in_pandas):
    expected = stored_rows().query(in_pandas)[["case", "device", "tensor"]].to_dict("records")
    assert 0 < len(expected) < 110
    assert shown(STORED, "--where", where, "--columns", "case,device,tensor") == expected


def test_sorting_and_grouping_span_batches(workdir):
    rows = many_rows(700)
    run = write_run("run", rows)
    expected = rows.sort_values(["n_diff", "seed"], ascending=[False, True], kind="stable")
    done = invoke("show", run, "--sort", "-n_diff,seed", "--columns", "case,tensor", "--format", "csv")
    assert (
        pd.read_csv(io.StringIO(done.stdout)).to_numpy().tolist()
        == expected[["case", "tensor"]].to_numpy().tolist()
    )
    rows.sample(frac=1, random_state=0).to_parquet("shuffled.parquet")
    for source in (run, "shuffled.parquet"):
        groups = shown(source, "--where", "op == conv2d", "--group-by", "size", "--sort", "-size")
        figures = [(one["size"], one["cases"], one["failing_cases"], one["known_cases"]) for one in groups]
        assert figures == [("8", 5600, 2800, 0), ("7x9", 5600, 2800, 2800)]
        assert "FAILED: 5,600 cases on kernel.py" in invoke("show", source).stdout


def test_a_table_says_what_it_cut_and_no_match_is_no_error():
    lines = invoke("show", STORED, "--where", "true").stdout.splitlines()
    assert (len(lines), lines[-1]) == (52, "The first 50 of 110; --limit 0 prints all.")
    assert len(invoke("show", STORED, "--limit", 0).stdout.splitlines()) == 111
    for more in ([], ["--sort", "size"], ["--group-by", "op"]):
        assert shown(STORED, "--where", "batch > 1", *more) == []


def test_infinities_are_valid_json_and_text_is_no_formula(workdir):
    rows = (
        stored_rows().head(1).assign(grads="none", error_ratio=float("inf"), message="=1+1", device="-mine")
    )
    run = write_run("run", rows)
    assert shown(run, "--where", "error_ratio / 2 > 1", "--columns", "error_ratio") == [
        {"error_ratio": "inf"}
    ]
    (row,) = csv.DictReader(io.StringIO(invoke("show", run, "--format", "csv").stdout))
    assert (row["message"], row["device"]) == ("'=1+1", "'-mine")
    assert shown(run / "results.csv") == shown(run)


@pytest.mark.parametrize(
    "save",
    [
        lambda rows: rows.to_csv("rows", index=False),
        lambda rows: rows.to_csv("rows", sep=";", decimal=",", encoding="utf-8-sig", lineterminator="\r\n"),
        lambda rows: rows.rename(columns=str.upper).to_csv("rows", sep="\t", encoding="utf-16", index=False),
        lambda rows: Path("rows").write_text(f"Last night\n\n{rows.to_csv(index=False)},,,\n\n"),
        lambda rows: rows.assign(mine=1).to_parquet("rows"),
    ],
)
def test_a_file_that_was_saved_again_gives_the_same_rows(workdir, save):
    run = hostile_run()
    save(pd.read_parquet(run / "results.parquet"))
    assert shown("rows") == shown(run)
    assert HOSTILE in {row["message"] for row in shown("rows")}


def test_a_bare_file_never_says_passed(workdir):
    stored_rows().query("not failed").to_csv("rows.csv")
    assert "UNKNOWN: no row fails" in invoke("show", "rows.csv").stdout
    assert len(shown("rows.csv")) == 86


@pytest.mark.parametrize("name", ["", "results.parquet", "results.csv"])
def test_a_run_that_has_only_begun_is_shown_as_incomplete(workdir, name):
    run = copy_of_stored()
    edit_manifest(run, lambda manifest: manifest.update(complete=False, finished=None))
    for path in run.glob("results.*"):
        path.unlink()
    Journal(run / "progress.sqlite", to_write=True).close()
    summary = invoke("show", run / name).stdout
    assert "INCOMPLETE: it is still going" in summary
    assert "PASSED" not in summary
    assert invoke("report", run / name, "--html", "r.html", "--junit", "r.xml").exit_code == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([STORED, "--where", "status == wrnog"], "did you mean 'wrong'"),
        ([STORED, "--where", "device == 'cuda'"], "'cuda' is no device"),
        ([STORED, "--columns", "case,stauts"], "did you mean 'status'"),
        ([STORED, "--group-by", "op", "--sort", "dtype"], "--sort: there is no column 'dtype'"),
        ([STORED, "--sort", "op,"], "there is no column ''"),
        (["absent"], "No such file"),
        (["."], "name a folder that `sweep run` wrote"),
        ([STORED / "findings.json"], "none of sweep's columns"),
        (["few.csv", "--where", "failed"], "lacks the columns failed"),
        (["typo.csv"], "row 2 of the data: n_diff is 'many'; use a whole number"),
        (["cut.parquet"], "cannot be read"),
    ],
)
def test_bad_input_is_exit_2_with_its_cure(workdir, arguments, message):
    Path("few.csv").write_text("device,status\ncpu,exact\n")
    Path("typo.csv").write_text("device,n_diff\ncpu,1\ncpu,many\n")
    Path("cut.parquet").write_bytes((STORED / "results.parquet").read_bytes()[:5000])
    done = invoke("show", *arguments)
    assert (done.exit_code, done.stdout) == (2, "")
    assert message in done.stderr
