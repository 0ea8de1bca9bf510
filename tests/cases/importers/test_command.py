import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import sweep
from sweep.cases.neighbours import one_step_from
from sweep.cases.scaling import activations, cut_down
from sweep.model.line import parse_line, why_invalid
from tests.support import cli, lines_of, valid_cases

BATCH = "mb64ic3oc8ih225kh7sh2ph3\nmb64ic3oc8ih225kh7sh2ph3\ng3ic2oc4ih8kh3\n"


def test_import_writes_a_file_that_run_takes_and_overwrites_none(workdir):
    Path("net").write_text(BATCH)
    done = cli("import", "net", "--out", "cases.txt")
    assert (done.returncode, done.stdout) == (0, "")
    assert "1 distinct case among 3 convolutions" in done.stderr
    assert (
        cli("plan", "cases.txt", "--list", "--set=fill=integers").stdout == cli("import", "net").stdout != ""
    )
    assert cli("import", "net", "--around", "--out", "cases.txt").returncode == 2
    assert len(Path("cases.txt").read_text().splitlines()) == 1


def test_run_takes_a_source_and_keeps_what_was_skipped(workdir):
    Path("net").write_text(BATCH)
    done = cli("run", "net", "-d", "cpu", "--max-elements", 5000, "--around", "--out", "run")
    assert done.returncode == 3
    assert "Skipped 1 convolution, at line 3" in done.stdout
    listed = cli("import", "net", "--max-elements", 5000, "--around").stdout.splitlines()
    with pytest.warns(UserWarning, match="incomplete"):
        assert list(sweep.load("run").query("fill == 'integers'").case.unique()) == listed
    assert len(listed) > 20
    assert json.loads(Path("run/manifest.json").read_text())["notes"]
    Path("net").unlink()
    assert "Skipped 1 convolution, at line 3" in cli("run", "run", "--resume").stdout


def test_a_file_of_no_known_kind_and_a_config_with_a_slip_keep_their_messages(workdir):
    Path("notes").write_text("nothing to see")
    Path("cases").write_text("conv2d size=4 kernal=3  # ic2oc4ih9kh3")
    assert "it is none of these" in cli("import", "notes").stderr
    assert "did you mean 'kernel'" in cli("plan", "cases").stderr
    assert "act on listed cases" in cli("plan", "dense", "--around").stderr


@given(valid_cases)
def test_a_neighbour_is_valid_and_differs_in_one_key(case):
    found = list(one_step_from(case))
    assert len(found) == len(set(found)) > 2
    for other in found:
        assert why_invalid(other) is None
        assert (
            sum(value != vars(other)[key] for key, value in vars(case).items() if key in case.__annotations__)
            == 1
        )


@given(st.integers(1, 5), st.integers(100, 400), st.integers(1, 3), st.integers(400, 50_000), st.booleans())
def test_cutting_down_fits_the_limit_and_keeps_the_remainder(stride, size, dilation, limit, transposed):
    op = "conv_transpose2d" if transposed else "conv2d"
    case = parse_line(
        f"{op} batch=64 in_channels=2 size={size}x{size + 1} kernel=3 stride={stride} dilation={dilation}"
    )
    small = cut_down(case, limit)
    assert limit / 8 < activations(small) <= limit
    assert transposed or [n % stride for n in small.size] == [n % stride for n in case.size]
    assert (small.kernel, small.stride, small.in_channels) == (case.kernel, case.stride, case.in_channels)


def test_a_case_that_is_over_the_memory_limit_can_be_cut_down():
    assert lines_of("conv2d batch=4096 in_channels=64 size=512 kernel=3", max_elements=2**13) == [
        "conv2d batch=2 in_channels=64 size=8 kernel=3"
    ]
