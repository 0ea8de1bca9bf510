import ast
import graphlib
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support import ROOT, cli, environment

MAY_IMPORT = {
    "model": set(),
    "cases": {"model"},
    "judge": {"model"},
    "devices": {"model"},
    "store": {"model"},
    "runner": {"model", "judge", "devices"},
    "report": {"model", "cases", "store"},
    "known": {"model", "cases", "judge", "devices", "runner", "store"},
    "runs": {"model", "cases", "judge", "devices", "runner", "store", "known"},
    "triage": {"model", "cases", "judge", "devices", "runner", "store", "known", "runs"},
    "networks": {"model", "cases", "judge", "devices", "runner", "store", "report", "runs", "triage"},
    "solutions": {"model", "cases", "judge", "devices", "runner", "store", "runs", "triage", "networks"},
    "hunt": {"model", "cases", "devices", "runner", "store", "runs", "triage"},
    "assertion": {
        "model",
        "known",
        "cases",
        "devices",
        "runner",
        "store",
        "report",
        "runs",
        "triage",
        "solutions",
    },
    "selftest": {"model", "cases", "judge", "devices", "runner", "report", "known", "runs", "triage"},
}


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_data_goes_one_way(folder):
    trees = [ast.parse(path.read_text()) for path in (ROOT / "sweep" / folder).rglob("*.py")]
    modules = {node.module for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    ours = {module.split(".")[1] for module in modules if module.startswith("sweep.")}
    assert ours - {folder} == MAY_IMPORT[folder]


def test_the_modules_of_the_model_form_no_circle():
    imports = {
        f"sweep.model.{path.stem}": re.findall(r"from (sweep\.model\.\w+) import", path.read_text())
        for path in (ROOT / "sweep" / "model").glob("*.py")
    }
    assert set(graphlib.TopologicalSorter(imports).static_order()) == set(imports)


def test_each_folder_of_tests_is_a_folder_of_the_source():
    folders = {path.parent.relative_to(ROOT / "tests") for path in (ROOT / "tests").rglob("test_*.py")}
    assert [folder for folder in folders if not (ROOT / "sweep" / folder).is_dir()] == []


@pytest.mark.slow
def test_a_wheel_runs_a_shipped_config_from_another_folder(workdir):
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", "dist", ROOT]
    subprocess.run(build, check=True, capture_output=True)
    (wheel,) = Path("dist").glob("conv_sweep-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall("site")
    Path("site/sweep/configs/quick.toml").rename("site/sweep/configs/only_in_the_wheel.toml")
    done = cli(
        "run",
        "only_in_the_wheel",
        "-d",
        "cpu",
        "--sample",
        5,
        env=environment(PYTHONPATH=str(workdir / "site")),
    )
    assert done.returncode == 0
    assert "only_in_the_wheel: 5 cases" in done.stdout
