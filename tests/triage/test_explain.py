import json
import subprocess
import sys
from pathlib import Path

import pytest

import sweep
from sweep.model.line import parse_line
from tests.support import ROOT, cli, lines_of, needs_xla, run_on_integers, sizes, write_cases

pytestmark = pytest.mark.slow

GRID = """
[[grid]]
op = "conv2d"
batch = [2, 20]
in_channels = 4
out_channels = 6
groups = [1, 2]
size = "9x8"
kernel = [2, 3]
stride = [1, 2]
dilation = [1, 2]
bias = true
"""
CORRECT = ROOT / "examples" / "round_once.py"
TWO_BUGS = """
    def conv2d(x, w, b, stride, padding, dilation, groups):
        flipped = stride[0] > 1 and dilation[0] > 1
        w = w.flip(2, 3) if flipped else w
        wide = x.double().contiguous(), w.double().contiguous()
        y = F.conv2d(*wide, None, stride, padding, dilation, groups)
        if len(x) >= 16 and groups > 1:
            y = y + 3 * (torch.arange(y.shape[2]) == y.shape[2] - 1)[:, None]
        return (y if b is None else y + b.double()[:, None, None]).to(x.dtype)
"""


def explained(*options, run="run", code=0):
    done = cli("explain", run, *options)
    assert done.returncode == code, done.stderr
    return json.loads(Path(run, "findings.json").read_text()), done.stdout


def repro(finding, *arguments):
    command = [sys.executable, "-I", Path("run", finding["repro"]), *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def test_from_a_red_run_with_two_bugs_to_a_green_one(kernel):
    Path("grid.toml").write_text(GRID)
    device = kernel(TWO_BUGS, "it's `mine`.py")
    done = cli("run", "grid.toml", "-d", device, "--out", "run")
    assert "sweep explain run" in done.stdout
    findings, printed = explained()
    flip, row = sorted(findings, key=lambda finding: "batch" in finding["rule"])

    assert "stride_h > 1 and dilation_h > 1" in flip["rule"]
    assert flip["minimal_case"] == "conv2d size=3x1 kernel=2x1 stride=2x1 dilation=2x1"
    assert flip["symptom"] == "equal to the reference with the kernel flipped"
    assert flip["tensors"] == ["output", "grad_input", "grad_weight"]
    assert row["rule"] == "op == conv2d and batch >= 16 and groups > 1"
    assert row["minimal_case"] == "conv2d batch=16 in_channels=2 out_channels=2 size=1 kernel=1 groups=2"
    assert row["symptom"] == "only the last row: off by a constant +3"
    rows = sweep.load("run")
    failing = set(rows[rows.failed].case)
    assert {line for one in findings for line in lines_of(GRID, twins=True, where=one["rule"])} == failing
    assert f"2 findings in {len(failing)} failing cases." in printed
    for finding in findings:
        assert finding["rule"] in printed
        assert finding["rule_on_new_cases"]["failures_covered"] > 20 < finding["rule_on_new_cases"]["passes"]
        assert finding["repro_fails"]
        assert "sweep" not in Path("run", finding["repro"]).read_text().replace(str(Path.cwd()), "")
        report = Path("run", finding["issue"]).read_text()
        assert all(part in report for part in (finding["rule"], "torch 2", f"`` {device} ``", "expected"))

    assert cli("run", "run", "--failed", "--out", "again").returncode == 1
    assert set(sweep.load("again").case) == failing
    known = [word for one in findings for word in ("--known", Path("run", one["known_rule"]))]
    assert cli("run", "run", "--failed", *known).returncode == 0

    Path(device).write_text(CORRECT.read_text())
    assert [repro(finding).returncode for finding in findings] == [0, 0]
    assert cli("run", "run", "--failed", "--out", "fixed").returncode == 0
    assert "nothing to run again" in cli("run", "fixed", "--failed").stdout
    assert explained(run="fixed")[0] == []


def test_an_error_a_crash_and_a_hang_are_shrunk(kernel):
    source = """
        def conv2d(x, w, b, stride, padding, dilation, groups):
            if stride[1] == 3:
                raise ValueError(f"no kernel for {list(x.shape)}")
            if w.shape[0] == 6 and w.shape[2] > 1:
                os.abort()
            if len(x) > 2:
                time.sleep(1000)
            return F.conv2d(x, w, b, stride, padding, dilation, groups)
    """
    lines = [
        f"conv2d size=6 kernel=3 {key}" for key in ("", "stride=3", "out_channels=6", "batch=4 bias=true")
    ]
    run_on_integers(lines, [kernel(source)], timeout=1, out="run")
    findings, _ = explained("--budget", 8)
    assert {one["status"]: one["minimal_case"] for one in findings} == {
        "error": "conv2d size=1 kernel=1 stride=1x3",
        "crash": "conv2d out_channels=6 size=2x1 kernel=2x1",
        "timeout": "conv2d batch=3 size=1 kernel=1",
    }
    assert all(one["repro_fails"] for one in findings)


@pytest.mark.parametrize(
    ("fault", "lines", "note"),
    [
        ("stale_packed_weight", [*sizes(5, 6), "conv2d size=6 kernel=3 seed=1"], "only after another call"),
        ("lost_update", [f"conv2d batch=3 size={size} kernel=2" for size in range(3, 13)], "only sometimes"),
    ],
)
def test_a_failure_that_needs_company_or_luck(workdir, plain_calls, fault, lines, note):
    run_on_integers(lines, [f"planted:{fault}"], jobs=1, out="run")
    (finding,), printed = explained("--budget", 8)
    assert note in printed
    assert parse_line(finding["minimal_case"]).size == (1, 1)
    assert finding["repro_fails"]
    assert repro(finding, "none").returncode == 0
    assert (finding["rule"] is None) == ("no simple rule" in printed)
    assert not (finding["after"] and finding["rule"])


def test_a_stray_hang_does_not_hold_up_the_look_at_a_wrong_value(kernel):
    source = """
        def conv2d(x, w, b, stride, padding, dilation, groups):
            if len(x) > 2 and os.path.exists("explaining"):
                with open("calls", "a") as calls:
                    is_second = calls.tell() == calls.write(".")
                if is_second:
                    time.sleep(25)
                    os.remove("explaining")
            return F.conv2d(x, w, b, stride, padding, dilation, groups) + (len(x) > 2)
    """
    lines = [f"conv2d batch={batch} size=3 kernel=1 grads=none" for batch in (1, 3)]
    sweep.run(lines, [kernel(source)], out="run")
    Path("explaining").touch()
    (finding,), _ = explained("--budget", 1)
    assert len(Path("calls").read_text()) > 2
    assert Path("explaining").exists(), "the hang was waited out"
    assert finding["status"] == "wrong"


def test_without_its_device_a_run_is_explained_from_its_rows(kernel):
    Path("grid.toml").write_text(GRID)
    Path("helper.py").touch()
    run_on_integers("grid.toml", [kernel("    import helper" + TWO_BUGS)], where="batch == 2", out="run")
    Path("helper.py").unlink()
    (finding,), printed = explained(code=3)
    assert "INCOMPLETE: kernel.py" in printed
    assert not finding["reproduced"]
    assert len(lines_of(GRID, where=["batch == 2", finding["rule"]])) == finding["count"] == 4
    assert repro(finding, CORRECT).returncode == 0


@needs_xla
def test_a_known_bug_of_xla_gets_a_script_that_shows_it(workdir):
    line = "conv2d in_channels=4 out_channels=4 size=3 kernel=1 groups=2 fill=nonfinite"
    sweep.run([line], ["xla,compile=fast"], known="upstream", out="run")
    assert explained()[0] == []
    (finding,), _ = explained("--with-known", "--budget", 5)
    assert finding["repro_fails"]
    assert "groups=2" in finding["minimal_case"]


@needs_xla
def test_a_shipped_bug_on_the_users_own_grid_is_named_and_gets_no_new_report(workdir):
    line = "conv2d in_channels=4 out_channels=4 size=1 kernel=1 groups=2 fill=nonfinite"
    done = cli("run", write_cases([line]), "-d", "xla,compile=fast", "--out", "run")
    (finding,), printed = explained("--budget", 1)
    assert done.returncode == 1
    assert all("xla_nan_across_groups" in text for text in (finding["library_bug"], done.stdout, printed))
    assert not finding["issue"]
    assert not list(Path("run").rglob("*.md"))


def test_a_kernel_that_always_fails_gets_no_rule_and_its_report_names_no_folder(kernel, workdir):
    device = workdir / kernel("def conv2d(*given): raise ValueError(f'see {__file__}')")
    sweep.run(sizes(5, 6, 7), [device], out=workdir / "run")
    (finding,), printed = explained("--budget", 5)
    assert (finding["rule"], "No condition was found" in printed) == (None, True)
    assert 'where = "false"' in Path("run", finding["known_rule"]).read_text()
    report = Path("run", finding["issue"]).read_text()
    assert "see kernel.py" in report
    assert str(workdir) not in report


def test_case_prints_the_symptom_and_a_map(workdir):
    done = cli("case", "conv2d size=3x17 kernel=3 padding=1 fill=integers", "-d", "planted:width_tail")
    assert "symptom: only the last column: zero" in done.stdout
    assert done.stdout.count("." * 16 + "X") == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["explain", "nowhere"], "name a folder that `sweep run` wrote"),
        (["explain", "nowhere", "--budget", "0"], "above 0"),
        (["run", "--failed"], "sweep run FOLDER --failed"),
        (["run", "quick", "--failed"], "name a folder that `sweep run` wrote"),
    ],
)
def test_bad_input(workdir, arguments, message):
    done = cli(*arguments)
    assert done.returncode == 2
    assert message in done.stderr
