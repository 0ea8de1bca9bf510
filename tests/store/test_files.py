import csv
import json
import re
from pathlib import Path

import pandas as pd
import pytest

import sweep
from sweep.model.line import parse_line
from sweep.model.notes import Fact
from sweep.model.verdict import Status, Verdict
from sweep.store.export import export
from sweep.store.schema import SCHEMA, to_table
from sweep.store.writer import new_folder
from tests.support import ROOT, sizes


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", " \t=1", "a;=1", "a\n=1", 'a;"=1', "a\t@b"])
def test_text_cannot_become_a_formula_in_the_csv(workdir, text):
    row = Verdict(parse_line(*sizes(4)), text, text, "output", Status.ERROR, baseline=text, kernel=text)
    row = row.revised(Fact.SAID(text=text), cause=text, worst_actual=-1.5)
    export([to_table([row])], Path("rows.parquet"), Path("rows.csv"))
    assert pd.read_parquet("rows.parquet").message[0] == text
    for delimiter in ",;\t":
        with Path("rows.csv").open(newline="") as file:
            cells = [cell for line in csv.reader(file, delimiter=delimiter) for cell in line]
        assert {cell for cell in cells if cell.lstrip().startswith(tuple("=+-@"))} <= {"-1.5"}
    written = pd.read_csv("rows.csv").iloc[0]
    assert (written.message.replace("'", ""), written.worst_actual) == (text, -1.5)


def test_control_characters_and_broken_unicode_from_a_device_are_stored_as_text(kernel):
    source = r"def conv2d(*arguments, **named): raise ValueError('\x1b[31mred\x1b]0;title\x07 \0 \udcff é')"
    assert (
        sweep.run(sizes(4), [kernel(source)])
        .message[0]
        .startswith(r"ValueError: red\x1b]0;title\x07 \x00 \udcff é")
    )


def test_runs_that_start_in_the_same_second_get_folders_of_their_own(workdir):
    assert len({new_folder("quick").path for _ in range(3)}) == 3


def test_every_column_is_documented():
    documented = set(re.findall(r"`(\w+)`", (ROOT / "docs" / "reference.md").read_text()))
    assert [name for name in SCHEMA.names if not {name, re.sub("_[dhw]$", "", name)} & documented] == []


@pytest.mark.parametrize(
    ("manifest", "message"),
    [(None, "name a folder"), ("[", "not a manifest"), (json.dumps({"format_version": 99}), "upgrade sweep")],
)
def test_loading_what_is_no_run_is_explained(workdir, manifest, message):
    if manifest:
        Path("manifest.json").write_text(manifest)
    with pytest.raises(sweep.BadInput, match=message):
        sweep.load(".")
