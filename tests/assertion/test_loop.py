"""Fast feedback, debugging, guard pages and stale builds, on the examples where there is one."""

import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

import sweep
from sweep.cases.config import Source, parse_config
from sweep.cases.plan import Plan
from sweep.cases.settings import Settings
from sweep.store.conditions import changes, device_conditions
from sweep.store.folder import RunFolder
from tests.support import ROOT, cli, needs, program, run_on_integers, sizes, write_cases

GRID = '[[grid]]\nop = "conv2d"\nsize = "range(8, 40)"\nkernel = [1, 2, 3]\nstride = [1, 2, 3, 4]\n'


def sample_of(is_supported, size=20):
    config = parse_config(Source("grid.toml", GRID))
    plan = Plan(config, Settings(sample=size, supported=True), is_supported, has_twins=False)
    return list(plan), config.notes


def test_a_supported_sample_is_full_or_says_that_it_is_not():
    cases, notes = sample_of(lambda case: case.kernel == (3, 3) and case.stride == (2, 2))
    assert (len(set(cases)), {(case.kernel, case.stride) for case in cases}, notes) == (
        20,
        {((3, 3), (2, 2))},
        [],
    )
    cases, notes = sample_of(lambda case: case.size == (9, 9))
    assert len(cases) == 12
    assert "only 12 of the 20" in notes[0]
    with pytest.raises(sweep.IncompleteRun, match="nothing was checked"):
        sample_of(lambda case: False)
    with pytest.raises(sweep.BadInput, match="--sample N"):
        sample_of(lambda case: True, None)


@pytest.mark.slow
@needs("triton")
def test_the_triton_example_checks_every_case_of_a_supported_sample(workdir):
    Path("grid.toml").write_text(GRID + "in_channels = [1, 2]\nout_channels = [1, 2]\ngroups = [1, 2]\n")
    rows = run_on_integers("grid.toml", [ROOT / "examples" / "triton_kernel.py"], sample=6, supported=True)
    assert list(rows[rows.tensor == "output"].status) == ["exact"] * 6


@pytest.mark.slow
def test_fail_fast_stops_with_exit_1_and_the_run_resumes_to_its_end(kernel):
    device = kernel("""
        def conv2d(x, *rest):
            time.sleep(0.6 * (x.shape[-1] == 9))
            return F.conv2d(x, *rest) + (x.shape[-1] % 9 == 0)
    """)
    cases = write_cases(sizes(*range(4, 104)))
    done = cli("run", cases, "-d", device, "--fail-fast", "--out", "run", "-j", 1)
    assert done.returncode == 1
    assert "failed on kernel.py: conv2d size=9 kernel=3: output wrong" in done.stderr
    assert "sweep run run --resume" in done.stdout
    with pytest.warns(UserWarning, match="incomplete"):
        assert sweep.load("run").case.nunique() == 6
    assert cli("run", "run", "--resume").returncode == 1
    rows = sweep.load("run")
    assert (len(rows), rows.failed.sum()) == (300, 11)


@pytest.mark.slow
def test_in_process_stops_once_at_a_breakpoint_and_shows_a_traceback(kernel):
    device = kernel("""
        def tile(x):
            raise ValueError("no tile")

        def conv2d(x, *rest):
            breakpoint()
            return F.conv2d(x, *rest) if x.eq(x.round()).all() else tile(x)
    """)
    done = cli(
        "case", "conv2d size=5 kernel=3", "-d", device, "--in-process", input="p x.shape[-1] * 111\nc\n"
    )
    assert (done.returncode, done.stdout.count("(Pdb)")) == (1, 2)
    assert "555" in done.stdout
    assert "in conv2d\n" in done.stdout
    assert 'raise ValueError("no tile")' in done.stdout
    assert "one device" in cli("case", *sizes(5), "--in-process").stderr


@pytest.mark.slow
def test_guard_pages_catch_the_c_examples_stray_read_and_a_rebuild_is_noticed(workdir):
    shutil.copytree(ROOT / "examples" / "c_kernel", "c")
    build = [program("cc"), "-O2", "-shared", "-fPIC", "c/conv.c", "-o", "c/libconv.so"]
    subprocess.run([*build, "-DREAD_FIRST"], check=True)
    cases = write_cases([f"conv2d in_channels=2 size=5 kernel=3 padding={n} grads=none" for n in (0, 1)])
    rows = run_on_integers(cases, ["c/kernel.py,guard=off", "c/kernel.py,guard=on"], out="run")
    assert list(rows.status) == ["exact", "exact", "exact", "crash"]
    assert rows.message.iat[-1].startswith("an access past the end of input: ")

    subprocess.run(build, check=True)
    refusal = cli("run", "run", "--resume")
    assert refusal.returncode == 2
    assert "the shared libraries changed from libconv.so " in refusal.stderr
    # A run of an earlier release has no record of them, which is no change.
    device = RunFolder(Path("run")).read_manifest().devices[0]
    assert not changes(device_conditions(replace(device, libraries=None)), device_conditions(device))
