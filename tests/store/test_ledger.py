"""A run passes only on what it checked, and its readers hold the rows to that."""

import json
import shutil
from pathlib import Path
from types import ModuleType

import pandas as pd
import pytest

import sweep
from sweep.devices.user_code import near_misses
from sweep.model.keys import RANKS
from tests.array_device import install_arrays
from tests.stored_runs import STORED, copy_of_stored, invoke
from tests.support import plan_of, sizes, write_cases

pytestmark = pytest.mark.slow

GRIDS = """
cases = ["conv1d size=5 kernel=3"]

[[grid]]
name = "plain"
op = "conv2d"
size = [2, 6, 7, 8]
kernel = 3

[[grid]]
op = ["conv_transpose2d", "conv_transpose3d"]
size = [3, 4]
kernel = 3
stride = 2
output_padding = 1
"""


def ledger_of(run):
    return json.loads(Path(run, "manifest.json").read_text())["ledger"]


def without_zeros(counts):
    return {name: n for name, n in counts.items() if n}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """A green run of 20 cases, its two shards, and a run of half of its cases."""
    folder = tmp_path_factory.mktemp("runs")
    kinds = {"whole": {}, "1": {"shard": "1/2"}, "2": {"shard": "2/2"}, "half": {"where": "size < 14"}}
    with pytest.MonkeyPatch.context() as patch:
        install_arrays(patch)
        for name, options in kinds.items():
            sweep.run(sizes(*range(4, 24)), ["arrays"], out=folder / name, progress=False, **options)
    return folder


@pytest.fixture
def copies(runs, workdir):
    shutil.copytree(runs, workdir, dirs_exist_ok=True)


def test_the_summary_and_the_ledger_account_for_every_case(kernel):
    Path("grids.toml").write_text(GRIDS)
    device = kernel("conv2d, conv1D = F.conv2d, F.conv1d")
    options = ["--set", "stride=1", "--set", "fill=integers", "--where", "size != 8", "--out", "run"]
    done = invoke("run", "grids.toml", "-d", device, *options)
    assert done.exit_code == 3
    for words in (
        "INCOMPLETE",
        "no case is left of grid 2",
        "no device checked conv1d\n",
        "kernel.py: conv1D is never called; did you mean conv1d?",
    ):
        assert words in done.stdout
    assert set(done.stdout.splitlines()) <= set(invoke("show", "run").stdout.splitlines())
    ledger = ledger_of("run")
    assert without_zeros(ledger["cases"]) == {"found": 9, "invalid": 5, "filtered": 1, "planned": 3}
    cases, tensors = (ledger["devices"][device][unit] for unit in ("cases", "tensors"))
    assert without_zeros(cases) == {"planned": 3, "unsupported": 1, "passed": 2}
    assert without_zeros(tensors) == {"planned": 9, "unsupported": 3, "passed": 6, "checked": 6}


@pytest.mark.parametrize("sample", [None, 2])
@pytest.mark.parametrize(
    ("options", "emptied"),
    [
        ({}, []),
        ({"set": "stride=1"}, ["grid 2"]),
        (
            {"where": "op == conv_transpose2d"},
            ["the listed cases", "grid 1 (plain)", "conv_transpose3d in grid 2"],
        ),
    ],
)
def test_what_an_option_emptied_is_named(options, emptied, sample):
    assert plan_of(GRIDS, sample=sample, **options).census.emptied == emptied


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("conv2d_transpose", "conv_transpose2d"),
        ("transposed_conv2d", "conv_transpose2d"),
        ("deconv3d", "conv_transpose3d"),
        ("conv_1d", "conv1d"),
        ("conv2d_backward", "convolution_backward"),
        ("support", "supports"),
        *((helper, None) for helper in ("conv", "Conv2d", "conv2d_impl", "_conv3d", "im2col", "convert")),
    ],
)
def test_a_name_that_is_nearly_an_ops(workdir, name, meant):
    Path("kernel.py").write_text(f"conv2d = {name} = print")
    module = ModuleType("kernel")
    vars(module).update({"__file__": "kernel.py", "conv2d": print, name: print})
    found = list(near_misses(module, [*RANKS, "convolution_backward", "supports"]))
    assert found == [(name, [meant])] * bool(meant)


def test_require_checked_holds_each_device_to_its_share_through_shards_and_merges(kernel):
    Path("c.toml").write_text(f"require_checked = 50\ncases = {sizes(4, 5, 6, 7)}")
    device = kernel("conv2d = F.conv2d\ndef supports(case): return case.size[0] == 4")
    command = ["run", "c.toml", "-d", f"cpu,{device}"]
    assert [invoke(*command, "--shard", f"{n}/2", "--out", n).exit_code for n in (1, 2)] == [0, 3]
    merged = invoke("merge", 1, 2, "--out", "merged")
    assert merged.exit_code == 3
    assert (
        "INCOMPLETE: kernel.py checked 3 of 12 tensors (25%), and --require-checked asks for 50%"
        in merged.stdout
    )
    done = invoke(*command, "--require-checked", 25, "--out", "run")
    assert (
        "PASSED: only 15 of 24 tensors checked (62%); kernel.py checked only 3 of 12 tensors (25%)"
        in done.stdout
    )
    assert invoke("run", "run", "--resume", "--require-checked", 90).exit_code == 2
    assert "a percentage" in invoke(*command, "--require-checked", 101).stderr


def test_what_an_import_skipped_counts_as_unchecked(workdir):
    Path("t.csv").write_text(
        "type,size,kernel,dtype\nConv2d,8,3,\nConv2d,8,3,\nReLU,,,\nMaxPool2d,8,2,\nC2D,9,3,\n"
    )
    done = invoke("run", "t.csv", "-d", "cpu", "--set", "fill=integers", "--out", "run")
    assert (done.exit_code, "the import skipped 1 of 3 convolutions" in done.stdout) == (3, True)
    assert without_zeros(ledger_of("run")["cases"]) == {
        "found": 3,
        "skipped_by_import": 1,
        "repeated": 1,
        "planned": 1,
    }
    assert "Skipped 1 convolution, at row 6" in invoke("merge", "run", "--out", "merged").stdout
    with pytest.raises(sweep.IncompleteRun, match="the import skipped 1 of 3"):
        sweep.run("t.csv", ["cpu"])


def readers(run):
    return [
        ["show", run],
        ["report", run, "--markdown", "out.md"],
        ["diff", "whole", run],
        ["merge", run, "--out", "merged"],
        ["night", "keep", run, "--state", "state", "--accept"],
    ]


def test_a_lone_shard_passes_no_reader_and_all_shards_do(copies):
    for command in readers("1"):
        done = invoke(*command)
        assert (done.exit_code, "INCOMPLETE" in done.output, "PASSED" in done.output) == (3, True, False), (
            command
        )
    assert not Path("state/good").exists()
    assert invoke("diff", "none", "1/results.csv", "--missing-ok").exit_code == 3
    assert invoke("show", "1", "--format", "json").exit_code == 0
    assert "PASSED: 60 of 60 tensors checked" in invoke("merge", "merged", "2", "--out", "all").stdout
    assert invoke("diff", "whole", "all").exit_code == 0


def test_a_fraction_of_the_old_run_is_no_night_until_it_is_accepted(copies):
    done = invoke("diff", "whole", "half")
    assert (done.exit_code, "has only 10 of the old run's 20 cases on arrays" in done.stdout) == (3, True)
    keep = ["night", "keep", "--state", "state"]
    assert [invoke(*keep, *more).exit_code for more in (["whole"], ["half"])] == [0, 3]
    assert len(sweep.load("state/good")) == 60
    assert invoke(*keep, "half", "--accept").exit_code == 0
    assert len(sweep.load("state/good")) == 30


def test_another_sample_of_a_config_may_stand_for_the_old_one_and_other_cases_may_not(workdir):
    cases = write_cases(sizes(*range(4, 44)))
    for name, options in {"a": {}, "b": {"sample_seed": 1}, "c": {"set": "bias=true"}}.items():
        sweep.run(cases, ["cpu"], sample=5, out=name, **options)
    assert [invoke("diff", "a", new).exit_code for new in "bc"] == [0, 3]
    assert invoke("diff", shutil.copy("a/results.csv", "a.csv"), "c").exit_code == 3


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (
            lambda rows: rows.drop(4),
            "arrays lacks rows of 1 case: grad_input of case 1 `conv2d size=5 kernel=3`",
        ),
        (lambda rows: rows[:-15], "arrays lacks rows of 5 cases: case 15, case 16, case 17 and 2 more"),
        (
            lambda rows: pd.concat([rows, rows[:3]]),
            "arrays has doubled rows of 1 case: case 0 `conv2d size=4",
        ),
        (lambda rows: rows.assign(known=rows.index == 0), "arrays has 1 known row where the run counted 0"),
    ],
)
def test_a_run_with_rows_missing_or_doubled_is_refused_by_every_reader(copies, edit, message):
    run = shutil.copytree("whole", "run")
    edit(pd.read_parquet("run/results.parquet")).to_parquet("run/results.parquet")
    others = [
        ["explain", run],
        ["run", run, "--failed"],
        ["diff", run, "whole"],
        ["show", "run/results.parquet"],
    ]
    for command in [*readers(run), *others]:
        done = invoke(*command)
        assert (done.exit_code, message in done.stderr, done.stdout) == (2, True, ""), command
    with pytest.raises(sweep.BadInput, match="not those of its manifest"):
        sweep.load(run)


def test_one_shards_rows_do_not_pass_for_anothers(copies):
    shutil.copy("1/results.parquet", "2")
    done = invoke("merge", 1, 2, "--out", "merged")
    assert (done.exit_code, "arrays lacks rows of 10 cases" in done.stderr) == (2, True)


@pytest.mark.parametrize("lines", [1, 2, 31, 58, 60])
def test_a_csv_that_is_cut_at_any_lines_end_says_what_it_lacks(copies, lines):
    Path("cut.csv").write_text("".join(Path("whole/results.csv").read_text().splitlines(True)[:lines]))
    for command in readers("cut.csv")[:3]:
        done = invoke(*command)
        assert (done.exit_code, "INCOMPLETE" in done.output, "PASSED" in done.output) == (3, True, False), (
            command
        )
    assert invoke("diff", "whole", shutil.copy("whole/results.csv", "rows.csv")).exit_code == 0
    pd.read_csv("cut.csv").drop(columns="bias").to_csv("cut.csv")
    assert invoke("diff", "whole", "cut.csv").exit_code == 3


def test_a_run_of_the_first_release_is_held_to_its_plan_too(workdir):
    run = copy_of_stored()
    lines = (run / "results.csv").read_text().splitlines(True)
    for path in (run / "results.csv", Path("cut.csv")):
        path.write_text("".join(lines[:-6]))
        assert invoke("diff", STORED, path).exit_code == 3
    pd.read_parquet(run / "results.parquet").query("not failed").to_parquet(run / "results.parquet")
    assert "kernel.py lacks rows of 8 cases" in invoke("show", run).stderr


def test_a_failure_that_turns_unsupported_is_not_fixed(kernel, monkeypatch):
    source = """
        def convolution_backward(*arguments):
            if os.environ["MODE"] == "declines":
                raise NotImplementedError
            gx, *rest = torch.ops.aten.convolution_backward(*arguments)
            return gx + (os.environ["MODE"] == "fails"), *rest
        conv2d = F.conv2d
    """
    command = [
        "run",
        write_cases(["conv2d size=5 kernel=3 grads=input fill=integers"]),
        "-d",
        kernel(source),
        "--out",
    ]

    def night(mode):
        monkeypatch.setenv("MODE", mode)
        invoke(*command, mode)
        verdict = invoke("diff", "state/good", mode, "--missing-ok")
        return verdict.exit_code, invoke("night", "keep", mode, "--state", "state").stdout

    assert night("fails")[0] == 1
    code, said = night("declines")
    assert (code, "Carried forward: 1 failing case.\nNo longer checked on kernel.py" in said) == (1, True)
    assert "FAILED: 1 failing case no longer checked" in invoke("diff", "fails", "declines").stdout
    assert invoke("run", "fails", "--failed", "-d", "kernel.py,name=copy").exit_code == 3
    code, said = night("passes")
    assert (code, "No longer carried: 1." in said) == (0, True)
