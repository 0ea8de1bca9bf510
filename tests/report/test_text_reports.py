import itertools
import re
from pathlib import Path

import pandas as pd
import pytest
from junitparser import Error, Failure, JUnitXml
from markdown_it import MarkdownIt

from tests.stored_runs import (
    HOSTILE,
    STORED,
    copy_of_stored,
    hostile_run,
    invoke,
    many_rows,
    stored_rows,
    write_run,
)


def junit_of(run):
    assert invoke("report", run, "--junit", "junit.xml").exit_code == 0
    return {(suite.name, test.name): test for suite in JUnitXml.fromfile("junit.xml") for test in suite}


def test_junit_fails_what_fails_the_run_and_skips_what_was_not_checked(workdir):
    tests = junit_of(STORED)
    failing = {key for key, test in tests.items() if any(isinstance(one, Failure) for one in test.result)}
    assert failing == {
        ("kernel.py", f"conv2d float32 {name}") for name in ("output", "grad_input", "grad_weight")
    }
    (failure,) = tests["kernel.py", "conv2d float32 output"].result
    assert failure.message.startswith("8 of 16 cases failed")
    assert 'sweep case "conv2d in_channels=2 size=8 kernel=1 stride=2" -d kernel.py' in failure.text
    assert tests["kernel.py", "conv1d float32 output"].is_skipped
    assert tests["run", "complete"].is_passed
    xml = JUnitXml.fromfile("junit.xml")
    assert (xml.tests, xml.failures, xml.errors) == (len(tests), 3, 0)


def test_junit_keeps_its_size_and_its_names_as_the_run_grows(workdir):
    names, size = junit_of(STORED).keys(), Path("junit.xml").stat().st_size
    tests = junit_of(write_run("large", many_rows(700)))
    assert tests.keys() == names
    assert Path("junit.xml").stat().st_size < 2 * size
    assert "and 5,590 more" in tests["kernel.py", "conv2d float32 output"].result[0].text


def test_junit_of_an_incomplete_run_has_an_error_and_text_stays_text(workdir):
    (error,) = junit_of(hostile_run())["run", "complete"].result
    assert isinstance(error, Error)
    assert error.text == HOSTILE.replace("\ufffe", "?")


@pytest.mark.parametrize("command", [["report"], ["diff", STORED]])
def test_text_stays_text_in_markdown(workdir, command):
    invoke(*command, hostile_run(), "--markdown", "out.md")
    blocks = MarkdownIt("commonmark").enable("table").parse(Path("out.md").read_text())
    inline = [child for block in blocks for child in block.children or []]
    assert {token.type for token in inline} == {"text", "code_inline"}
    html = "".join(block.content for block in blocks if block.type == "html_block")
    assert not re.sub(r"<details><summary>[\w ,]+</summary>|</details>|\n", "", html)
    assert not any("hacked" in token.content for token in inline if token.type == "text")
    cells = [
        after.children for block, after in itertools.pairwise(blocks) if block.type in ("td_open", "th_open")
    ]
    assert [HOSTILE] in [[child.content for child in cell] for cell in cells]


def test_markdown_stays_within_a_job_summary_and_says_so(workdir):
    rows = stored_rows().assign(status="error", failed=True, message="\N{SNOWMAN}" * 400)
    rows = rows.query("device == 'cpu'")
    rows = rows[rows.case.isin(rows.drop_duplicates("op").case)]
    run = write_run("run", pd.concat(rows.assign(device=f"cuda:{number}") for number in range(120)))
    invoke("report", run, "--markdown", "out.md")
    text = Path("out.md").read_bytes()
    assert 900_000 < len(text) < 2**20
    assert text.startswith(b"## sweep: FAILED")
    assert b"The rest is left out" in text.splitlines()[-1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "name a report"),
        (["--html", "run/manifest.json"], "is in use"),
        (["--html", "one", "--junit", "one"], "is in use"),
        (["--markdown", "run"], "is a folder"),
        (["--junit", "run/results.csv/junit.xml"], "is not a folder"),
    ],
)
def test_a_report_never_replaces_what_is_no_report(workdir, arguments, message):
    done = invoke("report", copy_of_stored(), *arguments)
    assert (done.exit_code, message in done.stderr) == (2, True)
