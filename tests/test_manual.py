"""The manual's commands and links work."""

import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import typer

from sweep.cli.app import app
from tests.support import ROOT, environment, needs, needs_xla

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
_VERDICT = re.compile(r"^(PASSED|FAILED|INCOMPLETE)\b", re.MULTILINE)
# Fewer cases and less time, so that the pages take seconds.
_SHORTER = {
    r"unfold_kernel.py --": "unfold_kernel.py --fail-fast --",
    r"(sweep explain \w+)": r"\1 --budget 2",
    r"night run -d cpu,xla": "night run dense --sample 6 -d cpu",
    r"--minutes 10": "--minutes 0.02",
    r"--sample 300": "--sample 40",
}


def blocks(page, kind):
    return re.findall(rf"^```{kind}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def sessions(page):
    """Each command, with the output that the page shows for it."""
    for block in blocks(page, "console"):
        for step in re.split(r"^\$ ", block.replace("\\\n", ""), flags=re.MULTILINE)[1:]:
            yield step.partition("\n")[::2]


def shell(script):
    for long, short in _SHORTER.items():
        script = re.sub(long, short, script)
    env = environment()
    env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
    return subprocess.run(["bash", "-c", script], capture_output=True, text=True, env=env, timeout=300)


def layers():
    return torch.nn.Sequential(torch.nn.Conv2d(3, 16, 3, 2, 1), torch.nn.Conv2d(16, 32, 1))


@pytest.fixture
def checkout(workdir):
    shutil.copytree(ROOT / "examples", "examples")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_command_is_one_that_the_program_takes(page):
    lines = [command for command, _ in sessions(page)] + "".join(blocks(page, "sh")).splitlines()
    for line in filter(lambda line: line.startswith("sweep "), lines):
        words = shlex.split(re.split(r" [>|]+ |; ", line)[0] if '"' not in line else line, comments=True)[1:]
        command = typer.main.get_command(app)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        command.make_context("sweep", words)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_leads_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings]


def test_the_generated_tables_are_current():
    maker = runpy.run_path(ROOT / "tools/make_reference.py")
    assert maker["PAGE"].read_text() == maker["page"](), "run python tools/make_reference.py"


@pytest.mark.slow
@needs("openvino")
@needs("onnxruntime")
@needs_xla
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_sessions_end_as_the_pages_show(checkout):
    torch.onnx.export(layers(), (torch.ones(1, 3, 16, 16),), "model.onnx", dynamo=False)
    pages = (
        "README.md",
        *(f"docs/{name}.md" for name in ("grids", "reports", "models", "kernels", "failures")),
    )
    for command, shown in dict(step for name in pages for step in sessions(ROOT / name)).items():
        if command.startswith("pytest"):
            continue  # tests/assertion runs that file
        done = shell(command)
        said = done.stdout + done.stderr
        # A hunt may find a new bug.
        assert done.returncode in ((0, 1) if " hunt " in command else ("FAILED" in shown,)), (
            f"{command}\n{said}"
        )
        assert _VERDICT.findall(shown)[:1] in ([], _VERDICT.findall(done.stdout)[:1]), f"{command}\n{said}"
        # A sampled run may shrink to dilation=2x1 where the whole one gives 1x2.
        facts = r"smallest  .*?(?= dilation|$)|^conv2d size.*|under guard, an access|^Against .*"
        for line in re.findall(facts, shown, re.MULTILINE):
            assert " ".join(line.split()) in " ".join(said.split()), f"{command}\n{said}"
    exec(blocks(ROOT / "README.md", "python")[0], names := {})
    assert len(names["rows"]) == 96


@pytest.mark.slow
def test_the_readmes_night_passes_and_has_a_history(workdir):
    (script,) = (block for block in blocks(ROOT / "README.md", "sh") if "sweep night" in block)
    done = shell(f"set -e\n{script}")
    assert (done.returncode, "Nothing is failing now" in done.stdout) == (0, True), done.stdout + done.stderr


@pytest.mark.slow
def test_the_page_on_models_compares_one_and_captures_one(workdir):
    names = {"model": layers(), "x": torch.ones(1, 3, 16, 16)}
    exec("\n".join(blocks(ROOT / "docs/models.md", "python")), names)
    assert names["result"]
    assert set(names["rows"].layers) == set(names["result"].rows.layers) == {"0", "1"}
