"""Runs for the tests of what reads them, made from the stored one without starting a device."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pyarrow as pa
from typer.testing import CliRunner

import sweep
from sweep.cli.app import app
from sweep.store.export import export
from sweep.store.schema import SCHEMA
from tests.support import ROOT

# cpu passes its 18 cases. kernel.py is wrong in the 8 with stride=2, has 4 known errors and lacks 2 ops.
STORED = ROOT / "tests" / "stored" / "format-1"
HOSTILE = '</script><img src=x onerror="window.hacked=1"> | `a` **b** [c](http://d) @e ]]> &amp; %{x} \ufffe'


def invoke(*arguments):
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert "internal error" not in done.stderr, done.stderr
    return done


def stored_rows():
    return sweep.load(STORED)


def write_run(name, rows=None, **manifest):
    """The stored run with other rows, and other keys in its manifest."""
    rows, folder = stored_rows() if rows is None else rows, Path(name)
    folder.mkdir(parents=True)
    stored = json.loads((STORED / "manifest.json").read_text())
    if "shard" not in manifest:  # the plan is then just the cases of the rows
        numbers, cases = pd.factorize(rows.case, sort=False)
        rows = rows.assign(case_number=numbers, case_count=len(cases))
        stored["plan"]["cases"] = stored["shard"]["cases"] = len(cases)
    by_label = {device["label"]: device for device in stored["devices"]}
    stored["devices"] = [
        by_label.get(label, by_label["cpu"] | {"label": label, "argument": label})
        for label in rows.device.unique()
    ]
    (folder / "manifest.json").write_text(json.dumps(stored | manifest))
    table = pa.Table.from_pandas(rows, SCHEMA, preserve_index=False).replace_schema_metadata()
    export([table], folder / "results.parquet", folder / "results.csv")
    return folder


def edit_manifest(folder, edit):
    path = Path(folder, "manifest.json")
    manifest = json.loads(path.read_text())
    edit(manifest)
    path.write_text(json.dumps(manifest))


def hostile_run(name="run"):
    """Every text that a device or a user gives is HOSTILE."""
    rows = stored_rows().replace({"device": {"kernel.py": HOSTILE}})
    rows.loc[rows.message != "", "message"] = HOSTILE
    met = [{"rule": 0, "text": HOSTILE, "device": HOSTILE, "covered": 1, "failed": 1, "known": 1}]
    known = {"rules": [], "met": met}
    folder = write_run(name, rows, complete=False, problems=[HOSTILE], known=known, config={"name": HOSTILE})
    (finding,) = json.loads((STORED / "findings.json").read_text())
    texts = {"device": HOSTILE, "symptom": HOSTILE, "notes": [HOSTILE]}
    (folder / "findings.json").write_text(json.dumps([finding | texts]))
    return folder


def many_rows(copies):
    """The stored rows again and again, each time with another seed."""
    rows = stored_rows()
    many = pd.concat([rows] * copies, ignore_index=True)
    many["seed"] = many.index // len(rows)
    many["case"] += " seed=" + many.seed.astype(str)
    many["case_number"] += many.seed * 18
    many["case_count"] *= copies
    many["case_id"] = many.case_number.map("{:016x}".format)
    return many


def copy_of_stored(name="run"):
    return shutil.copytree(STORED, Path(name))
