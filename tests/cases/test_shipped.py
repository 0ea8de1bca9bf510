import json
from pathlib import Path

import pytest

import sweep
from sweep.cases.config import read_source
from sweep.cases.expression import Expression
from sweep.cases.sampling import shipped
from sweep.model.twins import naming_its_fill
from tests.support import ROOT, cli, lines_of, plan_of, rules_for, shows_its_bug

pytestmark = pytest.mark.slow


def test_dense_has_its_published_size():
    assert plan_of(read_source("dense").text).census.by_op == {"conv2d": 44_160, "conv_transpose2d": 15_944}


def test_depthwise_crosses_two_multipliers_with_eight_shapes():
    cases = list(plan_of(read_source("depthwise").text))
    shapes = [(3, 1, 1), (5, 1, 2), (3, 2, 1), (5, 2, 2), (3, 1, 0), (5, 1, 0), (3, 2, 0), (5, 2, 0)]
    found = [(case.out_channels // 256, case.kernel[0], case.stride[0], case.padding[0]) for case in cases]
    assert sorted(found) == sorted((multiplier, *shape) for multiplier in (1, 2) for shape in shapes)
    assert [case.batch for case in cases] == [16] * 15 + [15]
    assert cases[-1].line == (
        "conv2d batch=15 in_channels=256 out_channels=512 size=56 kernel=5 stride=2 groups=256 "
        "input_layout=channels_last fill=uniform"
    )


def test_layers_has_the_patch_embedding_and_the_unet_head():
    lines = lines_of(read_source("layers").text)
    assert "conv2d in_channels=320 out_channels=4 size=64 kernel=3 padding=1 bias=true" in lines
    assert (
        "conv2d in_channels=4 out_channels=256 size=384 kernel=7 stride=4 padding=3 bias=true dtype=float16 "
        "input_layout=channels_last weight_layout=channels_last"
    ) in lines


@pytest.mark.parametrize("name", ["quick", "nightly"])
def test_the_samples_meet_every_pair_and_the_narrow_strided_channels_last_shortcut(name):
    plan = plan_of(read_source(name).text, sample_seed=0 if name == "quick" else 20261225)
    assert all(grid["pairs"]["met"] == grid["pairs"]["of"] > 0 for grid in plan.census.coverage)
    shortcut = Expression(
        "op == conv2d and kernel == 1 and stride == 2 and input_layout == channels_last and in_channels < 8 "
        "and batch >= 16 and size % 2 == 0 and padding == 0 and dtype == float32",
        "test",
    )
    assert any(shortcut.holds(case.flat()) for case in plan)


def test_a_part_of_quick_passes_on_the_default_devices_and_on_a_correct_kernel(workdir):
    done = cli("run", "--sample", 60)
    assert done.returncode == 0, done.stdout
    rows = sweep.run("quick", [ROOT / "examples" / "round_once.py"], strict=True, no_known=True, sample=150)
    assert set(rows.status) == {"exact", "close"}


def test_each_example_shows_its_bug_on_cpu_and_in_a_file_that_only_calls_pytorch(kernel):
    source = """
        def conv2d(x, w, bias, **named):
            return F.conv2d(x{0}, w{0}, bias if bias is None else bias{0}, **named).to(x.dtype)
        conv1d, conv3d = F.conv1d, F.conv3d
    """
    devices = ["cpu:0", kernel(source.format("")), kernel(source.format(".double()"), "wide.py")]
    rules = rules_for("cpu")
    lines = [naming_its_fill(line) for one in rules for line in one.examples]
    rows = sweep.run(lines, devices, known="upstream", out="run")
    assert not rows.failed.any()
    hardware = json.loads(Path("run/manifest.json").read_text())["devices"][0]["hardware"]
    # The first two were seen with AVX2, and need not show where oneDNN takes other kernels.
    here = [one for one in rules[0 if "(AVX2)" in hardware else 2 :] if one.hardware in hardware]
    # The others need int8, which a file must ask for, or a processor with bfloat16 instructions.
    here = [one for one in here if "*.py" in one.device and (one.hardware or "bfloat16" not in one.where)]
    for label in devices[:2]:
        assert [one.reason for one in here if not shows_its_bug(one, rows[rows.device == label])] == []


def test_the_stored_sample_of_quick_is_the_one_that_the_config_gives():
    assert shipped.PATH.read_text() == shipped.drawn_afresh(), "run python -m sweep.cases.sampling.shipped"
